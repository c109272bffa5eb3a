#include "data/dataset.hpp"

#include <filesystem>
#include <optional>

#include "core/error.hpp"
#include "data/array_dataset.hpp"
#include "data/synthetic.hpp"

namespace lockstep {
namespace {

// One of the four files in a folder laid out like MNIST.
struct MnistFile {
  Split which;
  std::string_view contents;
  int dimensions;

  std::string name(char separator) const {
    return fmt::format("{}-{}{}idx{}-ubyte", which == Split::train ? "train" : "t10k", contents, separator, dimensions);
  }

  // A plain file comes first, since it can be mapped. Some archivers unpack each file into a folder of its name.
  std::optional<std::string> find_in(const std::filesystem::path& folder) const {
    for (const char* const extension : {"", ".gz"}) {
      for (const char separator : {'-', '.'}) {
        const std::filesystem::path path = folder / (name(separator) + extension);
        std::error_code unreadable;
        const std::filesystem::file_status status = std::filesystem::status(path, unreadable);
        if (exists(status) && !is_directory(status)) return path.string();
      }
    }
    return std::nullopt;
  }

  std::string require_in(const std::string& folder) const {
    if (auto path = find_in(folder)) return *path;
    refuse("{} is a folder with no {} (or .gz) to read; name a file, or a folder laid out like MNIST", folder,
           name('-'));
  }
};

MnistFile images_of(Split which) { return {which, "images", 3}; }
MnistFile labels_of(Split which) { return {which, "labels", 1}; }

bool is_folder(const std::string& path) {
  std::error_code unreadable;  // Opening it as a file gives the cause.
  return std::filesystem::is_directory(path, unreadable);
}

void refuse_second_labels(const DataSource& source) {
  if (source.labels.empty()) return;
  refuse("{} supplies its own labels; leave out {} {}", source.data, source.labels_option, source.labels);
}

}  // namespace

std::unique_ptr<Dataset> open_dataset(const DataSource& source, MemoryBudget& memory, Monitor& monitor) {
  if (source.data.empty()) refuse("the data's name is empty; name a file, a folder laid out like MNIST, or synthetic");
  if (is_synthetic(source.data)) {
    refuse_second_labels(source);
    return make_synthetic(source.data, source.split, memory, monitor);
  }
  monitor.phase("reading " + source.data);  // Even looking at a path can block, on a network's disk.
  if (!is_folder(source.data)) return open_array_files(source, memory, monitor);

  const DataSource files{images_of(source.split).require_in(source.data),
                         labels_of(source.split).require_in(source.data)};
  refuse_second_labels(source);
  return open_array_files(files, memory, monitor);
}

bool has_test_split(const std::string& data) {
  return !is_synthetic(data) && images_of(Split::test).find_in(data).has_value();
}

}  // namespace lockstep
