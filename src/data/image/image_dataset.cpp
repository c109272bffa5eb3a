#include "data/image/image_dataset.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/range.hpp"
#include "core/read_scope.hpp"
#include "core/text.hpp"
#include "data/image/decoder_pool.hpp"
#include "data/image/image_check.hpp"
#include "data/image/shaped_dataset.hpp"
#include "data/table/cells.hpp"

namespace lockstep {
namespace {

// The images' own shape, if they share one that is not huge. Otherwise a square of the median shorter side.
Shape shape_of_most(const DataSource& source, std::span<const ImageFile> files, Monitor& monitor,
                    std::vector<std::string>& notes) {
  constexpr std::size_t kFilesToLookAt = 256;
  constexpr std::size_t kMaxOwnSide = 512;
  constexpr std::size_t kMaxChosenSide = 224;
  std::vector<double> own_sizes;
  for_each_run(files.size(), std::max<std::size_t>(ceil_div(files.size(), kFilesToLookAt), 1), [&](Range run) {
    const ImageFile& file = files[run.begin];
    const ReadScope reading(file.path);
    const Picture picture = decode_picture(read_image_file(file, monitor), file.path, Decode::size_alone);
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
  if (shapes.size() == 1 && std::max(shapes.begin()->height, shapes.begin()->width) <= kMaxOwnSide)
    return *shapes.begin();
  std::ranges::sort(sides);
  const std::size_t side = std::min(sides[sides.size() / 2], kMaxChosenSide);
  notes.push_back(fmt::format("the images are {0}, so they are scaled{2} to {1}x{1}; --image-size gives another size",
                              shapes.size() == 1 ? "large" : "of different sizes", side,
                              source.stretches_images ? "" : " and cut"));
  return {3, side, side};
}

// The range is that of the whole training set, since scaling each image by itself would lose what brightness says.
std::size_t significant_bits_for(const DataSource& source, std::size_t saved, std::size_t found,
                                 std::vector<std::string>& notes) {
  constexpr std::size_t kDarkBits = 12;
  if (source.is_legacy()) return 0;
  const auto largest = [](std::size_t bits) { return format_count((1U << bits) - 1); };
  if (saved > 0 && found > saved + 1)
    notes.push_back(fmt::format("warning: {} has 16-bit values of up to {}, and the model takes all over {} for white",
                                source.data, largest(found), largest(saved)));
  if (saved > 0 || found == 0) return saved;
  if (source.is_for_training) {
    notes.push_back(fmt::format("16-bit values are scaled so that {} is white", largest(found)));
    return found;
  }
  if (found > kDarkBits) return 0;
  refuse(
      "the 16-bit images of {} have no value over {}, and would be nearly black to a model that was trained on none; "
      "save them with 8 bits",
      source.data, largest(found));
}

ImageEncoding resolve_images(const DataSource& source, const ImageCheck& check, std::span<const ImageFile> files,
                             Monitor& monitor, std::vector<std::string>& notes) {
  if (check.is_resumed && source.resumed != nullptr && source.resumed->image.shape.is_image())
    return source.resumed->image;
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
  image.is_stretched = saved.is_stretched || source.stretches_images;
  image.significant_bits = significant_bits_for(source, saved.significant_bits, check.significant_bits, notes);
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

bool count_from_zero(const std::vector<std::string>& ascending) {
  for (std::size_t label = 0; label < ascending.size(); ++label) {
    if (!std::ranges::binary_search(ascending, std::to_string(label))) return false;
  }
  return true;
}

// From 10 on, the two orders differ, and torchvision's ImageFolder puts 10 before 2.
bool takes_numbers_in_order(const DataSource& source, std::size_t classes) {
  constexpr std::size_t kDigits = 10;
  const ClassOrder order = source.read.class_order;
  if (order != ClassOrder::automatic || classes <= kDigits || !source.has_foreign_weights || source.has_new_labels)
    return order != ClassOrder::alphabetical;
  refuse(
      "the weights do not name their classes, so the folders 0 to {} of {} could be in either order. Give "
      "--class-order alphabetical (0, 1, 10, 2) if torchvision's ImageFolder read them in training, or else "
      "--class-order numeric",
      classes - 1, source.data);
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
    std::vector<std::string> unread;
    for (const ImageFile& file : listing.unread) unread.push_back(file.path);
    if (!unread.empty())
      schema_.notes.push_back(fmt::format("warning: passing over {} in a format that is not read: {}",
                                          format_count(unread.size(), "image"), format_list(unread)));
    if (source.needs_labels) leave_out_loose_files(source);
    check_ = check_images(source, files_, monitor);
    std::vector<ImageFile> sound = files_;
    std::erase_if(sound, [&](const ImageFile& file) { return check_.leaves_out(file); });
    if (source.needs_labels) {
      if (!check_.is_resumed) refuse_lost_classes(source, sound, listing.unread);
      files_ = sound;
      resolve_classes(source);
    }
    schema_.encoding.is_legacy = source.is_legacy();
    const ImageEncoding& image = schema_.encoding.image = resolve_images(source, check_, sound, monitor, schema_.notes);
    schema_.features = image.shape.size();
    schema_.storage = fmt::format("image files, as {}", image.shape.text());
    if (source.lists_by_legacy_rules) check_.selection.data_hash = hash_of_listing();
    if (!check_.is_resumed) check_.selection.data_hash = ImageDataset::content_hash(monitor);
    schema_.selection = std::make_shared<FileSelection>(check_.selection);
    const std::size_t max_kept = std::min(
        files_.size(), static_cast<std::size_t>(memory.left_bytes() / 8 / static_cast<double>(schema_.features)));
    memory.reserve(static_cast<double>(max_kept * schema_.features), "the decoded images");
    decoders_ = std::make_unique<DecoderPool>([this](RowId id) { return decode(id); }, max_kept);
  }

  const Schema& schema() const override { return schema_; }
  std::uint64_t rows() const override { return files_.size(); }

  void prefetch(std::span<const RowId> ids) const override { decoders_->request(ids); }
  void forget_old_prefetches() const override { decoders_->forget_old_requests(); }
  bool is_placeholder(RowId id) const override { return check_.leaves_out(files_[id]); }

  void gather(std::span<const RowId> ids, std::span<float> features) const override { copy_pixels(ids, features); }
  void gather_bytes(std::span<const RowId> ids, std::span<std::uint8_t> features) const override {
    copy_pixels(ids, features);
  }

  template <class T>
  void copy_pixels(std::span<const RowId> ids, std::span<T> features) const {
    decoders_->request(ids);
    for (auto next = features.begin(); const RowId id : ids) {
      const ReadScope reading(files_[id].path);
      next = std::ranges::copy(*decoders_->take(id), next).out;
    }
  }

  void gather_labels(std::span<const RowId> ids, std::span<double> labels) const override {
    if (!labels_.empty()) std::ranges::transform(ids, labels.begin(), [&](RowId id) { return labels_[id]; });
  }

  std::string path_of(RowId id) const override { return files_[id].path; }

  std::uint64_t content_hash(Monitor& /*monitor*/) const override {
    return hash_bytes(std::as_bytes(std::span(check_.sample)), hash_of_listing());
  }

 private:
  std::uint64_t hash_of_listing() const {
    std::uint64_t hash = hash_text(schema_.encoding.image.shape.text());
    for (const ImageFile& file : files_) hash = hash_text(file.name, hash + file.bytes);
    return hash;
  }

  DecoderPool::Bytes decode(RowId id) const {
    if (is_placeholder(id)) return DecoderPool::Bytes(schema_.features);
    const Encoding& encoding = schema_.encoding;
    const PixelRules rules{encoding.is_legacy,
                           encoding.image.significant_bits > 0 ? encoding.image.significant_bits : 16};
    return fit_picture(decode_picture(read_image_file(files_[id], monitor_), files_[id].path, Decode::pixels, rules),
                       encoding.image);
  }

  void leave_out_loose_files(const DataSource& source) {
    const std::size_t loose = std::erase_if(files_, [](const ImageFile& file) { return file.class_name.empty(); });
    if (loose > 0 && files_.empty())
      refuse("the images of {} have no classes; put those of each class in a folder of their own", source.data);
    if (loose > 0)
      schema_.notes.push_back(
          fmt::format("warning: passing over {} in no class's folder", format_count(loose, "image")));
  }

  void refuse_lost_classes(const DataSource& source, std::span<const ImageFile> sound,
                           std::span<const ImageFile> unread) const {
    const std::vector<std::string> classes = classes_across_shards(source, sound);
    for (const std::span<const ImageFile> files : {std::span(files_), unread}) {
      for (const ImageFile& file : files) {
        if (file.class_name.empty() || std::ranges::binary_search(classes, file.class_name)) continue;
        refuse("no image of the class '{}' can be decoded, such as {}; lockstep reads sound {} files", file.class_name,
               file.path, kImageFormats);
      }
    }
  }

  void resolve_classes(const DataSource& source) {
    const Encoding* const saved = source.has_new_labels ? nullptr : source.encoding;
    std::vector<std::string>& classes = schema_.encoding.class_names = classes_across_shards(source, files_);
    if (saved == nullptr && classes.size() == 1)
      refuse("{} holds only the class '{}'; name the folder that has a folder for each class", source.data,
             classes.front());
    const bool has_saved_names = saved != nullptr && !saved->class_names.empty();
    // Folders 0, 1, 2 and so on are those labels. A model that was trained on numbers takes any from the names.
    const bool are_labels =
        !has_saved_names && (count_from_zero(classes) ? takes_numbers_in_order(source, classes.size())
                                                      : saved != nullptr && std::ranges::all_of(classes, is_number));
    if (are_labels) {
      if (saved == nullptr) schema_.declared_classes = classes.size();
      classes.clear();
      for (const ImageFile& file : files_) labels_.push_back(number_in(file.class_name).value());
      return;
    }
    if (has_saved_names) classes = saved->class_names;
    std::multimap<std::string_view, double> labels;
    for (const std::string& name : classes) labels.emplace(name, labels.size());
    for (const ImageFile& file : files_) {
      if (const std::size_t count = labels.count(file.class_name); count != 1) {
        refuse("{} has the class '{}', which is {} of the model's: {}{}", source.data, file.class_name,
               count == 0 ? "none" : "several", format_list(classes, 20),
               source.is_for_training ? "; add --new-head" : "");
      }
      labels_.push_back(labels.find(file.class_name)->second);
    }
  }

  std::vector<ImageFile> files_;
  Monitor& monitor_;
  Schema schema_;
  ImageCheck check_;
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
