#include "data/open_dataset.hpp"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/array_dataset.hpp"
#include "data/concatenation.hpp"
#include "data/custom_dataset.hpp"
#include "data/image/image_dataset.hpp"
#include "data/image/shaped_dataset.hpp"
#include "data/libsvm/libsvm_dataset.hpp"
#include "data/source_files.hpp"
#include "data/splits.hpp"
#include "data/synthetic.hpp"
#include "data/table/table_dataset.hpp"
#include "data/table/table_options.hpp"
#include "data/text/text_dataset.hpp"
#include "data/tfrecord/tfrecord_dataset.hpp"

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
    if (const std::string glob = glob_for_parts(folder); !glob.empty())
      refuse("{} is a folder; to read its parts, give the glob '{}', in quotes", folder, glob);
    refuse(
        "{} is a folder with no {} (or .gz) to read; name a file, a folder of images or of Parquet files, or one laid "
        "out like MNIST",
        folder, name('-'));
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

void refuse_if_none_is_read(const DataSource& source, const ImageListing& listing) {
  if (!listing.files.empty() || listing.unread.empty()) return;
  refuse("{} has images such as {}, and {}; convert them", source.data, listing.unread.front().path,
         source.lists_by_legacy_rules ? "this model reads only PNG and JPEG, as when it was trained"
                                      : fmt::format("lockstep reads only {}", kImageFormats));
}

// The files of two globs pair up in order.
std::unique_ptr<Dataset> open_arrays(const DataSource& source, const std::vector<std::string>& files,
                                     MemoryBudget& memory, Monitor& monitor) {
  const std::vector<std::string> labels =
      source.labels.empty() ? std::vector<std::string>(files.size()) : source.files_of(source.labels);
  if (labels.size() != files.size()) {
    refuse("{} names {}, but {} names {}", source.data, format_count(files.size(), "file"), source.labels,
           labels.size());
  }
  std::vector<std::unique_ptr<Dataset>> parts;
  DataSource part = source;
  for (std::size_t i = 0; i < files.size(); ++i) {
    std::tie(part.data, part.labels) = std::tie(files[i], labels[i]);
    parts.push_back(open_array_files(part, memory, monitor));
  }
  return concatenate(std::move(parts), source);
}

std::unique_ptr<Dataset> open_files(const DataSource& source, MemoryBudget& memory, Monitor& monitor) {
  const std::vector<std::string> files = source.files_of(source.data);
  if (source.read.format == DataFormat::automatic && std::ranges::any_of(files, names_image)) {
    refuse_second_labels(source);
    ImageListing listing = list_images(files, source.lists_by_legacy_rules, monitor);
    refuse_if_none_is_read(source, listing);
    return open_images(source, std::move(listing), memory, monitor);
  }
  const DataFormat format = format_of(files, source.read.format);
  if (format == DataFormat::automatic) return open_arrays(source, files, memory, monitor);
  refuse_second_labels(source);
  if (format == DataFormat::libsvm) return open_libsvm(source, files, memory, monitor);
  if (format == DataFormat::tfrecord) return open_tfrecords(source, files, memory, monitor);
  return open_tables(source, format, files, memory, monitor);
}

std::unique_ptr<Dataset> open_parquet_folder(const DataSource& source, const std::vector<std::string>& parts,
                                             MemoryBudget& memory, Monitor& monitor) {
  refuse_second_labels(source);
  return open_tables(source, DataFormat::parquet, parts_to_read(source, parts), memory, monitor);
}

std::string image_folder_for(const DataSource& source) {
  const ImageSplits splits = find_image_splits(source.data, source.lists_by_legacy_rules);
  if (!splits.unlabelled.empty() && source.is_for_training)
    source.note(fmt::format("{} has no folders of classes, so it is not evaluated on", splits.unlabelled));
  if (source.split == Split::train) return splits.training;
  if (!splits.unlabelled.empty() && (!source.needs_labels || splits.test.empty())) return splits.unlabelled;
  if (!splits.test.empty()) return splits.test;
  if (splits.training != source.data)
    source.note(fmt::format("warning: {} has no split to evaluate on, so this is {}", source.data, splits.training));
  return splits.training;
}

std::unique_ptr<Dataset> open_folder(const DataSource& source, MemoryBudget& memory, Monitor& monitor) {
  if (const std::vector<std::string> parts = parquet_parts_in(source.data, monitor); !parts.empty())
    return open_parquet_folder(source, source.without_added(source.data, parts), memory, monitor);
  DataSource files = source;
  if (!images_of(source.split).find_in(source.data)) {
    files.data = image_folder_for(source);
    ImageListing listing = list_images(files.data, source.lists_by_legacy_rules, monitor);
    listing.files = source.without_added(files.data, std::move(listing.files), &ImageFile::name);
    refuse_if_none_is_read(source, listing);
    if (!listing.files.empty()) {
      refuse_second_labels(source);
      return open_images(files, std::move(listing), memory, monitor);
    }
  }
  files.data = images_of(source.split).require_in(source.data);
  if (source.needs_labels) files.labels = labels_of(source.split).require_in(source.data);
  refuse_second_labels(source);
  return open_array_files(files, memory, monitor);
}

std::unique_ptr<Dataset> open_as_stored(const DataSource& source, MemoryBudget& memory, Monitor& monitor) {
  if (source.data.empty()) refuse("the data's name is empty; name a file, a folder laid out like MNIST, or synthetic");
  if (source.extensions != nullptr && source.data.starts_with('@') &&
      source.extensions->data.contains(source.data.substr(1))) {
    refuse_second_labels(source);
    return open_custom_data(source.data, *source.extensions);
  }
  if (is_synthetic(source.data)) {
    refuse_second_labels(source);
    if (source.group->is_sharded()) refuse("synthetic data has no shards; leave out {{rank}}");
    return make_synthetic(source.data, source.split, memory, monitor);
  }
  monitor.phase("reading " + source.data);  // Even looking at a path can block, on a network's disk.
  return is_folder(source.data) ? open_folder(source, memory, monitor) : open_files(source, memory, monitor);
}

}  // namespace

std::unique_ptr<Dataset> open_dataset(const DataSource& source, MemoryBudget& memory, Monitor& monitor) {
  if (source.text != nullptr) return open_text(source, memory, monitor);
  if (source.read.format == DataFormat::text || source.read.format == DataFormat::jsonl)
    refuse("text is for a language model; give one, as in --model gpt2:layers=4,heads=4,width=128");
  std::unique_ptr<Dataset> data = open_as_stored(source, memory, monitor);
  if (const std::string_view option = option_for_tables(source.read);
      !option.empty() && source.is_for_training && !data->schema().is_table) {
    refuse("{} is for CSV and Parquet files, and {} is none; leave it out", option, source.data);
  }
  const ReadOptions& read = source.read;
  if ((!read.columns.empty() || !read.ignore_columns.empty() || !read.label_column.empty()) && source.is_for_training &&
      source.resumed == nullptr && !data->schema().is_table && data->schema().encoding.columns.empty()) {
    refuse("{} has no named columns; leave out --columns, --ignore-columns and --label-column", source.data);
  }
  return data->schema().is_streamed ? std::move(data) : with_image_shape(std::move(data), source);
}

bool has_test_split(const std::string& data, bool is_legacy, Monitor& monitor) {
  if (is_synthetic(data)) return false;
  if (const std::vector<std::string> parts = parquet_parts_in(data, monitor); !parts.empty())
    return !is_legacy && has_validation_parts(parts);
  return images_of(Split::test).find_in(data) || !find_image_splits(data, is_legacy).test.empty();
}

}  // namespace lockstep
