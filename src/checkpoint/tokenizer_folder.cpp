#include "checkpoint/tokenizer_folder.hpp"

#include <algorithm>

#include "checkpoint/run_files.hpp"
#include "checkpoint/transformers_files.hpp"
#include "core/error.hpp"
#include "core/input_file.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxTokenizerFileBytes = std::size_t{64} << 20;

std::vector<std::string> names_beside_tokenizer(const fs::path& folder) {
  const fs::path templates = kChatTemplatesFolder;
  std::vector<std::string> names{kTokenizerConfigName, kSpecialTokensName,    "added_tokens.json",
                                 kChatTemplateName,    kGenerationConfigName, kHubConfigName};
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / templates, missing)) {
    if (entry.path().extension() == ".jinja") names.push_back(templates / entry.path().filename());
  }
  std::erase_if(names, [&](const std::string& name) { return !exists(folder / name, missing); });
  return names;
}

// The hub's cache is a folder of links into ../../blobs. And a folder of links that a user has made leads to where its
// tokenizer.json does.
void refuse_link_to_elsewhere(const fs::path& file, const fs::path& tokenizer) {
  std::error_code shows_when_read;
  const fs::path folder = canonical(absolute(tokenizer).parent_path(), shows_when_read);
  const fs::path target = canonical(file, shows_when_read);
  const auto lies_in = [&](const fs::path& place) { return std::ranges::mismatch(place, target).in1 == place.end(); };
  const bool is_in_hub_cache = folder.parent_path().filename() == "snapshots";
  if (shows_when_read || lies_in(folder) ||
      (is_in_hub_cache && lies_in(folder.parent_path().parent_path() / "blobs")) ||
      target.parent_path() == canonical(tokenizer, shows_when_read).parent_path())
    return;
  refuse(
      "{} links to {}, outside the model's folder, and would be copied with the model; if that is meant, put a copy in "
      "its place",
      file.string(), target.string());
}

}  // namespace

TextFiles read_tokenizer_files(const fs::path& tokenizer, Monitor& monitor) {
  TextFiles files{{kTokenizerName, read_text_file(tokenizer, kMaxTokenizerFileBytes, monitor)}};
  if (tokenizer.filename() != kTokenizerName) return files;
  for (const std::string& name : names_beside_tokenizer(tokenizer.parent_path())) {
    const fs::path file = tokenizer.parent_path() / name;
    if (name != kHubConfigName) refuse_link_to_elsewhere(file, tokenizer);
    std::string text = read_text_file(file, kMaxTokenizerFileBytes, monitor);
    if (!text.empty()) files[name] = std::move(text);
  }
  return files;
}

}  // namespace lockstep
