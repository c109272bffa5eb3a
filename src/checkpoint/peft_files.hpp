#pragma once

// An adapter's adapter_config.json, as PEFT reads and writes it.

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "checkpoint/model_file.hpp"

namespace lockstep {

/// What the config in `folder` says of the adapter that has `tensors`. Users edit that file, so it wins over what the
/// tensors' own file has `stored`. Refuses by name a setting that would change the result and is not implemented.
/// It gives the tensors the names that transformers 5 has.
AdapterDescription read_peft_config(const std::filesystem::path& folder, std::span<StoredTensor> tensors,
                                    const std::optional<AdapterDescription>& stored, Monitor& monitor);

std::string peft_config_text(const AdapterDescription& adapter, const Network& network);

}  // namespace lockstep
