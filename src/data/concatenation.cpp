#include "data/concatenation.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

class Concatenation final : public Dataset {
 public:
  Concatenation(std::vector<std::unique_ptr<Dataset>> parts, const DataSource& source)
      : parts_(std::move(parts)), schema_(parts_.front()->schema()) {
    for (const std::unique_ptr<Dataset>& part : parts_) {
      const Schema& theirs = part->schema();
      if (theirs.features != schema_.features || theirs.label_columns != schema_.label_columns) {
        refuse("{} has {} and {} in a row, but {} has {} and {}", theirs.name, format_count(theirs.features, "feature"),
               format_count(theirs.label_columns, "label"), schema_.name, schema_.features, schema_.label_columns);
      }
      if (source.wants_images &&
          (theirs.stored_shape != schema_.stored_shape || theirs.has_channels_last != schema_.has_channels_last)) {
        refuse("{} has rows of {}, but {} has {}", theirs.name, theirs.storage, schema_.name, schema_.storage);
      }
      if (std::min(theirs.label_axes.size(), schema_.label_axes.size()) > 1 && theirs.label_axes != schema_.label_axes)
        refuse("the labels in {} and in {} have different shapes", theirs.labels_name, schema_.labels_name);
      schema_.holds_doubles = schema_.holds_doubles || theirs.holds_doubles;
      schema_.mixes_types = schema_.mixes_types || theirs.holds_bytes != schema_.holds_bytes ||
                            theirs.holds_pixels != schema_.holds_pixels;
      starts_.push_back(starts_.back() + part->rows());
    }
    schema_.name = source.data;
    schema_.labels_name = source.labels;
    schema_.storage = fmt::format("{}; {}", format_count(parts_.size(), "file"), schema_.storage);
  }

  const Schema& schema() const override { return schema_; }
  std::uint64_t rows() const override { return starts_.back(); }

  void gather(std::span<const RowId> ids, std::span<float> features) const override {
    gather_each(&Dataset::gather, ids, features, schema_.features);
  }

  void gather_doubles(std::span<const RowId> ids, std::span<double> features) const override {
    gather_each(&Dataset::gather_doubles, ids, features, schema_.features);
  }

  void gather_labels(std::span<const RowId> ids, std::span<double> labels) const override {
    gather_each(&Dataset::gather_labels, ids, labels, schema_.label_columns);
  }

  std::uint64_t content_hash(Monitor& monitor) const override {
    std::uint64_t hash = 0;
    for (const std::unique_ptr<Dataset>& part : parts_)
      hash = hash_text(format_hash(part->content_hash(monitor)), hash);
    return hash;
  }

 private:
  template <class Gather, class Value>
  void gather_each(Gather gather_from, std::span<const RowId> ids, std::span<Value> values, std::size_t width) const {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const std::size_t part = std::ranges::upper_bound(starts_, ids[i]) - starts_.begin() - 1;
      const RowId id = ids[i] - starts_[part];
      (*parts_[part].*gather_from)({&id, 1}, values.subspan(i * width, width));
    }
  }

  std::vector<std::unique_ptr<Dataset>> parts_;
  Schema schema_;
  std::vector<RowId> starts_{0};
};

}  // namespace

std::unique_ptr<Dataset> concatenate(std::vector<std::unique_ptr<Dataset>> parts, const DataSource& source) {
  return parts.size() == 1 ? std::move(parts.front()) : std::make_unique<Concatenation>(std::move(parts), source);
}

}  // namespace lockstep
