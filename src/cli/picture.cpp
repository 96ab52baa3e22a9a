#include "cli/picture.h"

#include <map>
#include <set>

#include "base/format.h"

namespace tensorweld::cli {
namespace {

/// For use between quotes, where it stays text.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') result += '\\';
    if (letter == '&') {
      result += "&amp;";
    } else {
      result += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return result;
}

std::string label_of(const StepSummary& step) {
  constexpr size_t kLayersShown = 4;
  std::string label = formatted("{}\\n{}", escaped(step.kernel), escaped(step.detail));
  for (size_t i = 0; i < std::min(step.layers.size(), kLayersShown); ++i) label += "\\n" + escaped(step.layers[i]);
  if (step.layers.size() > kLayersShown) label += formatted("\\nand {} more", step.layers.size() - kLayersShown);
  return label;
}

/// `prefix` keeps the nodes of several programs apart.
std::string draw(const Program& program, const std::string& prefix) {
  std::string text;
  const auto add_port = [&](const std::string& node, const Port& port) {
    text += formatted("  {} [shape=ellipse, fillcolor=white, label=\"{}\\n{} {}\"];\n", node, escaped(port.name),
                      port.dtype, escaped(to_string(port.shape)));
  };
  // The first step that names a temporary or an output is the one that writes it.
  std::map<Buffer, std::string> writers;
  for (int i = 0; i < std::ssize(program.signature.inputs); ++i) {
    add_port(writers[{Buffer::Space::Input, i}] = formatted("{}input{}", prefix, i), program.signature.inputs[i]);
  }
  for (size_t i = 0; i < program.call.steps.size(); ++i) {
    const Step& step = program.call.steps[i];
    if (!cuda::is_usual(step)) continue;
    const std::string node = formatted("{}step{}", prefix, i);
    text += formatted("  {} [label=\"{}\"];\n", node, label_of(step.summary));
    std::set<std::string> sources;
    for (const Argument& argument : step.arguments) {
      const Buffer* buffer = buffer_of(argument);
      if (buffer == nullptr) continue;
      if (buffer->space == Buffer::Space::Temporary || buffer->space == Buffer::Space::Output)
        writers.try_emplace(*buffer, node);
      if (writers.contains(*buffer) && writers.at(*buffer) != node) sources.insert(writers.at(*buffer));
    }
    for (const std::string& source : sources) text += formatted("  {} -> {};\n", source, node);
  }
  for (int i = 0; i < std::ssize(program.signature.outputs); ++i) {
    const std::string node = formatted("{}output{}", prefix, i);
    add_port(node, program.signature.outputs[i]);
    const auto writer = writers.find({Buffer::Space::Output, i});
    if (writer != writers.end()) text += formatted("  {} -> {};\n", writer->second, node);
  }
  return text;
}

}  // namespace

std::string to_graphviz(const cuda::Compiled& compiled) {
  std::string text =
      "digraph engine {\n  node [shape=box, style=\"rounded,filled\", fillcolor=\"#e3efff\", fontname=Helvetica];\n";
  for (size_t i = 0; i < compiled.programs.size(); ++i) {
    const std::string nodes = draw(compiled.programs[i], formatted("segment{}_", i));
    text += compiled.sequence ? formatted("  subgraph cluster{0} {{\n  label=\"segment {0}\";\n{1}  }}\n", i, nodes)
                              : nodes;
  }
  return text + "}\n";
}

}  // namespace tensorweld::cli
