#include "data/image/image_dataset.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/input_file.hpp"
#include "core/range.hpp"
#include "core/text.hpp"
#include "data/image/decoder_pool.hpp"
#include "data/image/picture.hpp"
#include "data/image/shaped_dataset.hpp"
#include "data/table/cells.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kDecoderThreads = 4;  // More than a rank's cores, often, since they also wait for the disk.

/// For other threads: their reading shows that the rank advances, and leaves its phase alone.
class ProgressOnly final : public Monitor {
 public:
  explicit ProgressOnly(Monitor& monitor) : monitor_(monitor) {}
  void phase(std::string_view /*name*/) override {}
  void progress() override { monitor_.progress(); }

 private:
  Monitor& monitor_;
};

Picture read_picture(const ImageFile& file, Decode what, Monitor& monitor) {
  constexpr std::uint64_t kMostFileBytes = std::uint64_t{1} << 30;
  if (file.bytes > kMostFileBytes) refuse("{} is larger than the limit of {}", file.path, format_bytes(kMostFileBytes));
  ProgressOnly progress(monitor);
  std::string bytes(file.bytes, '\0');
  bytes.resize(InputFile(file.path, progress).read(bytes));
  return decode_picture(bytes, file.path, what);
}

// Their own, if they share one that is not huge. Otherwise a square of the usual shorter side.
Shape shape_of_most(const DataSource& source, std::span<const ImageFile> files, Monitor& monitor,
                    std::vector<std::string>& notes) {
  constexpr std::size_t kFilesToLookAt = 256;
  constexpr std::size_t kMostOwnSide = 512;
  constexpr std::size_t kMostChosenSide = 224;
  std::vector<double> own_sizes;
  for_each_run(files.size(), std::max<std::size_t>(ceil_div(files.size(), kFilesToLookAt), 1), [&](Range run) {
    const Picture picture = read_picture(files[run.begin], Decode::size_alone, monitor);
    own_sizes.insert(own_sizes.end(), {static_cast<double>(picture.height), static_cast<double>(picture.width)});
  });
  std::set<Shape> shapes;
  std::vector<std::size_t> sides;
  for (const std::vector<double>& sizes : source.group->numbers_across_shards(own_sizes)) {
    for (std::size_t at = 0; at < sizes.size(); at += 2) {
      shapes.insert({3, static_cast<std::size_t>(sizes[at]), static_cast<std::size_t>(sizes[at + 1])});
      sides.push_back(static_cast<std::size_t>(std::min(sizes[at], sizes[at + 1])));
    }
  }
  if (shapes.empty()) refuse("all shards of {} are empty", source.data);
  if (shapes.size() == 1 && std::max(shapes.begin()->height, shapes.begin()->width) <= kMostOwnSide)
    return *shapes.begin();
  std::ranges::sort(sides);
  const std::size_t side = std::min(sides[sides.size() / 2], kMostChosenSide);
  notes.push_back(
      fmt::format("the images are {0}, so they are scaled and cut to {1}x{1}; --image-size gives another size",
                  shapes.size() == 1 ? "large" : "of different sizes", side));
  return {3, side, side};
}

ImageEncoding settle_images(const DataSource& source, std::span<const ImageFile> files, Monitor& monitor,
                            std::vector<std::string>& notes) {
  const ImageEncoding saved = source.encoding == nullptr ? ImageEncoding() : source.encoding->image;
  ImageEncoding image = saved;
  image.shape = wanted_shape(source);
  const std::optional<std::uint64_t> side = source.read.image_size;
  if (side && (image.shape.height != side || image.shape.width != side))
    image = {{image.shape.is_image() ? image.shape.channels : 3, *side, *side}, 1, saved.is_bicubic};
  if (saved.shape.is_image() && image.shape != saved.shape && !source.takes_any_size)
    refuse("the model takes images of {}, not {}; leave out --image-size and --input-shape", saved.shape.text(),
           image.shape.text());
  // The size of a model's inputs is not fitted to the images that it is applied to.
  if (!image.shape.is_image() && !source.is_for_training)
    refuse("the weights do not say what size of image they take; give --image-size N or --input-shape CxHxW");
  if (!image.shape.is_image()) image.shape = shape_of_most(source, files, monitor, notes);
  if (image.shape.channels == 1 || image.shape.channels == 3) return image;
  refuse("image files give 1 or 3 channels, and the model takes {}", image.shape.text());
}

std::vector<std::string> classes_across_shards(const DataSource& source, std::span<const ImageFile> files) {
  std::set<std::string> names;
  for (const ImageFile& file : files) names.insert(file.class_name);
  std::string own;
  for (const std::string& name : names) own += name + '/';  // No folder's name holds one.
  for (const std::string& theirs : source.group->across_shards(own)) {
    for (std::size_t start = 0, end = 0; (end = theirs.find('/', start)) != theirs.npos; start = end + 1)
      names.insert(theirs.substr(start, end - start));
  }
  return {names.begin(), names.end()};
}

bool is_number(const std::string& name) { return number_in(name).has_value(); }

bool count_from_zero(const std::vector<std::string>& ascending) {
  for (std::size_t label = 0; label < ascending.size(); ++label) {
    if (!std::ranges::binary_search(ascending, std::to_string(label))) return false;
  }
  return true;
}

class ImageDataset final : public Dataset {
 public:
  ImageDataset(const DataSource& source, ImageListing listing, MemoryBudget& memory, Monitor& monitor)
      : files_(std::move(listing.files)),
        monitor_(monitor),
        schema_{.name = source.data,
                .labels_name = source.data,
                .label_columns = source.needs_labels ? 1U : 0U,
                .holds_pixels = true,
                .holds_bytes = true,
                .is_streamed = true,
                .group = source.group} {
    if (!listing.unread.empty())
      schema_.notes.push_back("warning: passing over images that are neither PNG nor JPEG: " +
                              format_list(listing.unread));
    if (source.needs_labels) settle_classes(source);
    const ImageEncoding& image = schema_.encoding.image = settle_images(source, files_, monitor, schema_.notes);
    schema_.features = image.shape.size();
    schema_.storage = fmt::format("image files, as {}", image.shape.text());
    const std::size_t most_kept = std::min(
        files_.size(), static_cast<std::size_t>(memory.left_bytes() / 8 / static_cast<double>(schema_.features)));
    memory.reserve(static_cast<double>(most_kept * schema_.features), "the decoded images");
    decoders_ = std::make_unique<DecoderPool>(
        [this](RowId id) {
          return fit_picture(read_picture(files_[id], Decode::pixels, monitor_), schema_.encoding.image);
        },
        kDecoderThreads, most_kept);
  }

  const Schema& schema() const override { return schema_; }
  std::uint64_t rows() const override { return files_.size(); }

  void prefetch(std::span<const RowId> ids) const override { decoders_->request(ids); }

  void gather(std::span<const RowId> ids, std::span<float> features) const override { copy_pixels(ids, features); }
  void gather_bytes(std::span<const RowId> ids, std::span<std::uint8_t> features) const override {
    copy_pixels(ids, features);
  }

  template <class T>
  void copy_pixels(std::span<const RowId> ids, std::span<T> features) const {
    decoders_->request(ids);
    for (auto next = features.begin(); const RowId id : ids)
      next = std::ranges::copy(decoders_->take(id).get(), next).out;
  }

  void gather_labels(std::span<const RowId> ids, std::span<double> labels) const override {
    if (!labels_.empty()) std::ranges::transform(ids, labels.begin(), [&](RowId id) { return labels_[id]; });
  }

  std::string path_of(RowId id) const override { return files_[id].path; }

  // By names and sizes, since reading every file would take as long as an epoch.
  std::uint64_t content_hash(Monitor& /*monitor*/) const override {
    std::uint64_t hash = hash_text(schema_.encoding.image.shape.text());
    for (const ImageFile& file : files_) hash = hash_text(file.name, hash + file.bytes);
    return hash;
  }

 private:
  void settle_classes(const DataSource& source) {
    const std::size_t loose = std::erase_if(files_, [](const ImageFile& file) { return file.class_name.empty(); });
    if (loose > 0 && files_.empty())
      refuse("the images of {} have no classes; put those of each class in a folder of their own", source.data);
    if (loose > 0)
      schema_.notes.push_back(
          fmt::format("warning: passing over {} in no class's folder", format_count(loose, "image")));
    const Encoding* const saved = source.has_new_labels ? nullptr : source.encoding;
    std::vector<std::string>& classes = schema_.encoding.class_names = classes_across_shards(source, files_);
    if (saved == nullptr && classes.size() == 1)
      refuse("{} holds only the class '{}'; name the folder that has a folder for each class", source.data,
             classes.front());
    // Folders 0, 1, 2 and so on are those labels. A model that was trained on numbers takes any from the names.
    if (saved == nullptr ? count_from_zero(classes)
                         : saved->class_names.empty() && std::ranges::all_of(classes, is_number)) {
      if (saved == nullptr) schema_.declared_classes = classes.size();
      classes.clear();
      for (const ImageFile& file : files_) labels_.push_back(number_in(file.class_name).value());
      return;
    }
    if (saved != nullptr && !saved->class_names.empty()) classes = saved->class_names;
    for (const ImageFile& file : files_) {
      const auto found = std::ranges::lower_bound(classes, file.class_name);
      if (found == classes.end() || *found != file.class_name) {
        refuse("{} has the class '{}', which is none of the model's: {}{}", source.data, file.class_name,
               format_list(classes, 20), source.is_for_training ? "; add --new-head" : "");
      }
      labels_.push_back(static_cast<double>(found - classes.begin()));
    }
  }

  std::vector<ImageFile> files_;
  Monitor& monitor_;
  Schema schema_;
  std::vector<double> labels_;
  std::unique_ptr<DecoderPool> decoders_;  ///< Last, since its threads use the rest.
};

}  // namespace

std::unique_ptr<Dataset> open_images(const DataSource& source, ImageListing listing, MemoryBudget& memory,
                                     Monitor& monitor) {
  if (source.encoding != nullptr && !source.encoding->image.shape.is_image() && source.read.input_shape.empty()) {
    refuse(
        "the model was trained on flat rows; if those held a channel after another, give the shape of the images of {} "
        "with --input-shape",
        source.data);
  }
  return std::make_unique<ImageDataset>(source, std::move(listing), memory, monitor);
}

}  // namespace lockstep
