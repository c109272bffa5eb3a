#include "data/source_files.hpp"

#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <memory>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kRank = "{rank}";

std::vector<std::string> matches_of(const std::string& pattern) {
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  if (glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found) == GLOB_NOSPACE) throw std::bad_alloc();
  std::vector<std::string> files(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::ranges::sort(files);  // glob's own order follows the locale, which may differ between hosts.
  return files;
}

std::string with_rank_as(std::string pattern, std::string_view text) {
  for (std::size_t at = 0; (at = pattern.find(kRank)) != std::string::npos;) pattern.replace(at, kRank.size(), text);
  return pattern;
}

DataFormat format_by_extension(const std::string& file) {
  const std::string extension = inner_extension(file);
  if (extension == ".csv") return DataFormat::csv;
  if (extension == ".tsv" || extension == ".tab") return DataFormat::tsv;
  if (extension == ".parquet" || extension == ".pq" || extension == ".parq") return DataFormat::parquet;
  if (extension == ".libsvm" || extension == ".svm" || extension == ".svmlight") return DataFormat::libsvm;
  // TensorFlow's own writers add a suffix, as in train.tfrecord-00003-of-00016.
  return extension.starts_with(".tfrec") ? DataFormat::tfrecord : DataFormat::automatic;
}

// Such as Spark's _SUCCESS and its checksums.
bool is_writers_own(const std::string& name) { return name.starts_with('.') || name.starts_with('_'); }

// Only folders such as year=2024 are entered, so that a folder of images is soon done with.
void add_parquet_parts(const std::filesystem::path& folder, std::vector<std::string>& parts, Monitor& monitor) {
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    const std::string name = entry.path().filename();
    monitor.progress();
    if (is_writers_own(name)) continue;
    if (!entry.is_directory(unreadable)) {
      if (format_by_extension(name) == DataFormat::parquet) parts.push_back(entry.path());
    } else if (name.find('=') != name.npos) {
      add_parquet_parts(entry.path(), parts, monitor);
    }
  }
}

}  // namespace

std::vector<std::string> parquet_parts_in(const std::string& folder, Monitor& monitor) {
  std::vector<std::string> parts;
  add_parquet_parts(folder, parts, monitor);
  std::ranges::sort(parts);
  return parts;
}

std::string inner_extension(const std::string& file) {
  std::string name = lower_case(std::filesystem::path(file).filename().string());
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  return std::filesystem::path(name).extension();
}

std::vector<std::string> expand_glob(const std::string& pattern) {
  std::error_code unreadable;  // Opening it gives the cause.
  if (pattern.find_first_of("*?[") == std::string::npos || std::filesystem::exists(pattern, unreadable))
    return {pattern};
  std::vector<std::string> files = matches_of(pattern);
  if (files.empty()) refuse("no file matches {}", pattern);
  return files;
}

DataFormat format_of(const std::vector<std::string>& files, DataFormat requested) {
  if (requested != DataFormat::automatic) return requested;
  const DataFormat format = format_by_extension(files.front());
  for (const std::string& file : files) {
    if (format_by_extension(file) == format) continue;
    refuse("{} and {} look like files of different formats; narrow the glob, or give --format", files.front(), file);
  }
  return format;
}

std::string glob_for_parts(const std::string& folder) {
  const std::filesystem::path top(folder);
  std::map<std::string, std::size_t> files_by_glob;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(top, unreadable)) {
    const std::string name = entry.path().filename();
    if (is_writers_own(name)) continue;
    const std::size_t dot = name.rfind('.', name.ends_with(".gz") ? name.size() - 4 : name.npos);
    if (format_by_extension(name) == DataFormat::tfrecord) {
      ++files_by_glob["*.tfrec*"];
    } else if (format_by_extension(name) != DataFormat::automatic) {
      ++files_by_glob[fmt::format("*{}", name.substr(dot))];
    } else if (name.starts_with("part-")) {
      ++files_by_glob["part-*"];
    }
  }
  if (files_by_glob.empty()) {
    // As the Hugging Face hub lays a data set out.
    for (const char* const pattern : {"*/train*.parquet", "train/*.parquet", "*/*.parquet"}) {
      if (!matches_of(top / pattern).empty()) return top / pattern;
    }
    return "";
  }
  return top / std::ranges::max_element(files_by_glob, {}, [](const auto& entry) { return entry.second; })->first;
}

bool names_sparse_data(const std::string& pattern, DataFormat requested) {
  DataFormat format = format_of({pattern}, requested);
  if (format == DataFormat::automatic && pattern.find_first_of("*?[") != std::string::npos) {
    const std::vector<std::string> files = matches_of(with_rank_as(pattern, "[0-9]*"));
    if (!files.empty()) format = format_by_extension(files.front());
  }
  return format == DataFormat::libsvm;
}

bool names_shards(std::string_view pattern) { return pattern.find(kRank) != std::string_view::npos; }

std::string shard_of(std::string pattern, int rank) { return with_rank_as(std::move(pattern), std::to_string(rank)); }

std::vector<std::string> shards_left_unread(const std::string& pattern, int ranks) {
  // A candidate counts if one of the numbers in it, put in for the rank, names it.
  std::vector<std::string> unread;
  for (const std::string& file : matches_of(with_rank_as(pattern, "[0-9]*"))) {
    std::set<std::string> numbers;
    for (std::size_t begin = 0; begin < file.size(); ++begin) {
      for (std::size_t end = begin; end < file.size() && std::isdigit(static_cast<unsigned char>(file[end])) != 0;
           ++end) {
        const std::string number = file.substr(begin, end + 1 - begin);
        if (fnmatch(with_rank_as(pattern, number).c_str(), file.c_str(), FNM_PATHNAME) == 0) numbers.insert(number);
      }
    }
    const auto is_a_rank = [&](const std::string& number) {
      int rank = ranks;
      std::from_chars(number.data(), number.data() + number.size(), rank);
      return rank < ranks && number == std::to_string(rank);
    };
    if (!numbers.empty() && std::ranges::none_of(numbers, is_a_rank)) unread.push_back(file);
  }
  return unread;
}

}  // namespace lockstep
