#include "runtime/saved_build.h"

#include "runtime/check_compiled.h"
#include "runtime/cuda_executable.h"
#include "weld/archive.h"

namespace tensorweld {

// A build with a field more or less than these is not read, and the full library builds it again. Raise kPlanFormat
// where the fields stay and their meaning changes.
constexpr int kPlanFormat = 1;

namespace weld {

TW_FIELDS(Target, capability, multiprocessors, shared_bytes_per_block, shared_bytes_per_multiprocessor, l2_bytes)
TW_ENUM(Buffer::Space, Input, Output, Weight, Constant, Prepared, Temporary, Fault)
TW_FIELDS(Buffer, space, index)
TW_FIELDS(TensorMap::Window, lower, upper, strides)
TW_FIELDS(TensorMap, buffer, offset, shape, strides, box, swizzle, window)
TW_FIELDS(Kernel, name, source, binary, threads, shared_bytes, cluster)
TW_FIELDS(StepSummary, kernel, detail, layers, is_idle)
TW_FIELDS(Step, kernel, grid, arguments, summary, joins_previous)
TW_FIELDS(Plan, steps, temporary_bytes)
TW_FIELDS(Program, target, signature, kernels, constants, prepared_bytes, faults, preparation, call, shared_carveout)

TW_FIELDS(instruction::Run, segment, inputs, outputs)
TW_FIELDS(instruction::Read, slot, names, layers)
TW_FIELDS(instruction::Let, names, values)
TW_FIELDS(instruction::Move, to, from)
TW_FIELDS(instruction::Release, slots)
TW_FIELDS(instruction::Append, to, from, bytes, index)
TW_FIELDS(instruction::Require, holds, message)
TW_FIELDS(instruction::Jump, unless, target)
TW_FIELDS(Sequence::Segment, signature, weights)
TW_FIELDS(Sequence, signature, segments, instructions, slots)
TW_FIELDS(cuda::Compiled, sequence, programs)

}  // namespace weld

namespace cuda {
namespace {

Compiled unchecked(const SavedBuild& build) {
  return weld::decode<Compiled>(weld::unpack(build.bytes), weld::Missing::IsError);
}

void require_fit(const Target& built, const Target& actual) {
  // A cubin runs on later GPUs of its own generation, unless it has instructions that only 9.0 has.
  if (built.capability != actual.capability && (built.capability / 10 != actual.capability / 10 ||
                                                built.capability > actual.capability || built.capability == 90)) {
    throw UserError("they are for another architecture");
  }
  if (built.shared_bytes_per_block > actual.shared_bytes_per_block) {
    throw UserError("they are for a GPU with {} bytes of shared memory for a block, not {}",
                    built.shared_bytes_per_block, actual.shared_bytes_per_block);
  }
}

}  // namespace

std::string architecture_name(int capability) { return formatted("sm_{}", capability); }

SavedBuild encode(const Compiled& compiled) {
  return {"cuda", architecture_name(compiled.programs.at(0).target.capability), kPlanFormat,
          weld::pack(weld::encode(compiled))};
}

std::optional<SavedBuild> encode(const Sequence& sequence, std::span<const std::unique_ptr<Executable>> segments) {
  Compiled whole{sequence};
  for (const auto& segment : segments) {
    const std::optional<SavedBuild> build = segment->save();
    if (!build || build->backend != "cuda") return std::nullopt;
    whole.programs.push_back(std::move(unchecked(*build).programs.at(0)));
  }
  return whole.programs.empty() ? std::nullopt : std::optional(encode(whole));
}

Compiled decode(const SavedBuild& build, const Signature& signature) {
  if (build.format != kPlanFormat) {
    throw UserError("they have the format {} of another release, and this one reads {}", build.format, kPlanFormat);
  }
  try {
    Compiled compiled = unchecked(build);
    check_compiled(compiled, signature);
    return compiled;
  } catch (const UserError& error) {
    throw UserError("they are from another release, or malformed ({})", error.what());
  }
}

std::unique_ptr<Executable> load_saved(const SavedBuild& build, const Signature& signature,
                                       std::span<const WeightData> weights, int device) {
  Compiled compiled = decode(build, signature);
  for (const Program& program : compiled.programs) require_fit(program.target, device_target(device));
  const auto load_program = [&](size_t index, std::span<const WeightData> own) {
    return load(std::move(compiled.programs[index]), own, device);
  };
  return compiled.sequence ? load_sequence(*std::move(compiled.sequence), weights, device, load_program)
                           : load_program(0, weights);
}

}  // namespace cuda
}  // namespace tensorweld
