#include "runtime/check_compiled.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "weld/archive.h"

namespace tensorweld::cuda {
namespace {

void require(bool condition, std::string_view what) {
  if (!condition) throw UserError("{}", what);
}

bool is_index(int index, size_t count) { return index >= 0 && std::cmp_less(index, count); }

/// The driver is given no size, and reads as far as an ELF header points, or text up to a zero.
void check_binary(std::span<const std::byte> binary) {
  require(!binary.empty(), "a kernel is empty");
  if (binary.size() < 4 || std::memcmp(binary.data(), "\177ELF", 4) != 0) {
    return require(std::ranges::find(binary, std::byte{}) != binary.end(), "a kernel is neither a cubin nor PTX");
  }
  const auto within = [&](uint64_t offset, uint64_t size) {
    require(offset <= binary.size() && size <= binary.size() - offset, "a cubin is cut short");
  };
  const auto number = [&](uint64_t offset, size_t size) {
    within(offset, size);
    uint64_t value = 0;
    std::memcpy(&value, binary.data() + offset, size);
    return value;
  };
  within(number(32, 8), number(54, 2) * number(56, 2));  // The program headers.
  within(number(40, 8), number(58, 2) * number(60, 2));  // The section headers.
}

void check_plan(const Program& program, const Plan& plan, bool is_call) {
  const auto count_of = [&](Buffer::Space space) -> size_t {
    switch (space) {
      case Buffer::Space::Input: return is_call ? program.signature.inputs.size() : 0;
      case Buffer::Space::Output: return is_call ? program.signature.outputs.size() : 0;
      case Buffer::Space::Weight: return program.signature.weights.size();
      case Buffer::Space::Constant: return program.constants.size();
      case Buffer::Space::Prepared: return program.prepared_bytes.size();
      case Buffer::Space::Temporary: return plan.temporary_bytes.size();
      default: return 1;
    }
  };
  for (const Size& bytes : plan.temporary_bytes) require(bytes.max() >= 0, "a temporary has a negative size");
  for (const Step& step : plan.steps) {
    require(is_index(step.kernel, program.kernels.size()), "a step has no kernel");
    require(is_call || !step.joins_previous, "a preparation has a wave of several steps");
    for (const Argument& argument : step.arguments) {
      const Buffer* buffer = buffer_of(argument);
      require(buffer == nullptr || is_index(buffer->index, count_of(buffer->space)), "a step names no buffer");
    }
  }
}

void check_program(const Program& program, const Signature& signature) {
  require(weld::is_same(program.signature, signature), "a program has other inputs, weights or outputs");
  require(
      std::ranges::all_of(program.prepared_bytes, [](int64_t bytes) { return bytes >= 0 && bytes < int64_t{1} << 48; }),
      "a prepared weight has an impossible size");
  for (const Kernel& kernel : program.kernels) check_binary(kernel.binary);
  check_plan(program, program.preparation, false);
  check_plan(program, program.call, true);
}

void check_sequence(const Sequence& sequence, const Signature& signature) {
  constexpr size_t kMostSlots = 1 << 20;
  require(weld::is_same(sequence.signature, signature), "a sequence has other inputs, weights or outputs");
  require(is_index(sequence.slots, kMostSlots), "a sequence has too many slots");
  for (const auto& [own, weights] : sequence.segments) {
    require(std::ranges::equal(own.weights, weights,
                               [&](const Port& port, int index) {
                                 return is_index(index, signature.weights.size()) &&
                                        port.dtype == signature.weights[index].dtype &&
                                        port.shape == signature.weights[index].shape;
                               }),
            "a segment has other weights");
  }
  for (const Instruction& step : sequence.instructions) {
    const auto* run = std::get_if<instruction::Run>(&step);
    require(run == nullptr || is_index(run->segment, sequence.segments.size()), "an instruction names no segment");
  }
}

}  // namespace

void check_compiled(const Compiled& compiled, const Signature& signature) {
  const auto& [sequence, programs] = compiled;
  require(programs.size() == (sequence ? sequence->segments.size() : 1), "a program is missing");
  if (sequence) check_sequence(*sequence, signature);
  for (size_t i = 0; i < programs.size(); ++i) {
    check_program(programs[i], sequence ? sequence->segments[i].signature : signature);
  }
}

}  // namespace tensorweld::cuda
