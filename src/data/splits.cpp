#include "data/splits.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/image/image_files.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

using Names = std::span<const std::string_view>;
constexpr auto kTraining = std::to_array<std::string_view>({"train", "training"});
constexpr auto kValidation = std::to_array<std::string_view>({"val", "valid", "validation", "dev"});
constexpr auto kEvaluation =
    std::to_array<std::string_view>({"val", "valid", "validation", "dev", "test", "testing", "eval", "holdout"});
constexpr auto kLegacyEvaluation = std::to_array<std::string_view>({"val", "valid", "validation", "test", "testing"});

enum class NameMatch { whole, word };

/// The `paths` whose last part has one of `names`, in the order of those, and each once.
std::vector<std::string> named(const std::vector<std::string>& paths, Names names, NameMatch match) {
  std::vector<std::string> found;
  for (const std::string_view name : names) {
    std::ranges::copy_if(paths, std::back_inserter(found), [&](const std::string& path) {
      if (std::ranges::count(found, path) > 0) return false;
      const std::string own = fs::path(path).filename();
      return match == NameMatch::whole ? lower_case(own) == name : std::ranges::count(words_in_name(own), name) > 0;
    });
  }
  return found;
}

/// Those that are neither hidden nor empty, in byte order.
std::vector<std::string> folders_in(const std::string& folder) {
  std::vector<std::string> folders;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    if (!is_hidden(entry.path().filename()) && entry.is_directory(unreadable) && !fs::is_empty(entry, unreadable))
      folders.push_back(entry.path());
  }
  std::ranges::sort(folders);
  return folders;
}

bool has_class_folders(const std::string& folder) { return !folders_in(folder).empty(); }

// `train` may be a class, like `car`: it is taken for one if it has such siblings, and no class folders inside.
std::string training_among(const std::vector<std::string>& folders, Names evaluation, bool is_legacy) {
  const std::vector<std::string> exact = named(folders, kTraining, NameMatch::whole);
  const std::size_t splits = exact.size() + named(folders, evaluation, NameMatch::whole).size();
  if (!exact.empty()) return splits == folders.size() || has_class_folders(exact.front()) ? exact.front() : "";
  std::vector<std::string> alike = named(folders, kTraining, NameMatch::word);
  std::erase_if(alike, [](const std::string& one) { return !has_class_folders(one); });
  const bool has_company = folders.size() == 1 || !named(folders, evaluation, NameMatch::word).empty();
  return !is_legacy && alike.size() == 1 && has_company ? alike.front() : "";
}

void refuse_doubtful_classes(const std::string& folder, const std::vector<std::string>& folders) {
  const std::string name = fs::path(folder).has_filename() ? folder : fs::path(folder).parent_path().string();
  if (folders.size() < 2 || !named({name}, kTraining, NameMatch::word).empty() ||
      !named({name}, kEvaluation, NameMatch::word).empty())
    return;
  std::set<std::vector<std::string>> contents;
  for (const std::string& one : folders) {
    std::vector<std::string> inner = folders_in(one);
    for (std::string& path : inner) path = fs::path(path).filename();
    if (inner.size() < 2 || (contents.insert(inner).second && contents.size() > 1)) return;
  }
  refuse(
      "the folders {} each hold {}, so either might be the classes. Name one folder of classes as --data; or, if the "
      "outer ones are the classes, move them into a folder named train",
      format_list(folders), format_list(*contents.begin()));
}

// An archive that is unpacked into a folder of its own name gives seg_train/seg_train/cat.
std::string without_repeated_name(const std::string& folder) {
  const std::vector<std::string> inner = folders_in(folder);
  const bool repeats = inner.size() == 1 && fs::path(inner[0]).filename() == fs::path(folder).filename();
  return repeats ? inner[0] : folder;
}

std::vector<std::string> parts_of_split(const std::vector<std::string>& parts, Split split) {
  std::vector<std::string> training = named(parts, kTraining, NameMatch::word);
  // In training_data_test.parquet the word for evaluation decides, if that leaves something to train on.
  const std::vector<std::string> of_both = named(training, kEvaluation, NameMatch::word);
  if (of_both.size() < training.size())
    std::erase_if(training, [&](const std::string& part) { return std::ranges::count(of_both, part) > 0; });
  if (training.empty()) return parts;
  for (const std::string_view& name : split == Split::test ? Names(kEvaluation) : Names()) {
    std::vector<std::string> found = named(parts, {&name, 1}, NameMatch::word);
    std::erase_if(found, [&](const std::string& part) { return std::ranges::count(training, part) > 0; });
    if (!found.empty()) return found;
  }
  return training;
}

}  // namespace

ImageSplits find_image_splits(const std::string& folder, bool is_legacy) {
  std::vector<std::string> folders = folders_in(folder);
  const Names evaluation = is_legacy ? Names(kLegacyEvaluation) : Names(kEvaluation);
  if (!is_legacy) std::ranges::transform(folders, folders.begin(), without_repeated_name);
  ImageSplits splits{training_among(folders, evaluation, is_legacy)};
  if (splits.training.empty()) {
    if (!is_legacy) refuse_doubtful_classes(folder, folders);
    return {folder};
  }
  std::vector<std::string> tests = named(folders, evaluation, NameMatch::whole);
  if (!is_legacy) std::ranges::copy(named(folders, evaluation, NameMatch::word), std::back_inserter(tests));
  std::erase(tests, splits.training);
  if (is_legacy && !tests.empty()) tests.resize(1);
  // A competition's test images lie in no class's folder, and cannot be scored.
  const auto test = std::ranges::find_if(tests, has_class_folders);
  if (test != tests.end()) splits.test = *test;
  if (test != tests.begin()) splits.unlabelled = tests.front();
  return splits;
}

std::vector<std::string> parts_to_read(const DataSource& source, const std::vector<std::string>& parts) {
  const bool reads_all = source.lists_by_legacy_rules && source.text == nullptr;  // Text never had that rule.
  std::vector<std::string> chosen = reads_all ? parts : parts_of_split(parts, source.split);
  if (chosen.size() < parts.size()) {
    source.note(fmt::format("{} has the parts of several splits, so only these are read: {}", source.data,
                            format_list(chosen)));
  }
  return chosen;
}

bool has_validation_parts(const std::vector<std::string>& parts) {
  const std::vector<std::string> test = parts_of_split(parts, Split::test);
  return test != parts_of_split(parts, Split::train) && !named(test, kValidation, NameMatch::word).empty();
}

}  // namespace lockstep
