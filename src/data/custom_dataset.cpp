#include "data/custom_dataset.hpp"

#include "core/error.hpp"
#include "core/hash.hpp"
#include "data/scan.hpp"

namespace lockstep {
namespace {

class CustomDataset final : public Dataset {
 public:
  CustomDataset(const std::string& name, std::shared_ptr<const CustomData> data)
      : data_(std::move(data)),
        schema_{.name = name,
                .labels_name = name,
                .storage = "the program's own",
                .features = data_->features(),
                .label_columns = data_->label_columns()} {
    if (rows() == 0 || schema_.features == 0 || schema_.label_columns == 0)
      refuse("{} has no rows, features or labels", name);
  }

  const Schema& schema() const override { return schema_; }
  std::uint64_t rows() const override { return data_->rows(); }

  void gather(std::span<const RowId> ids, std::span<float> features) const override {
    for (std::size_t i = 0; i < ids.size(); ++i)
      data_->read_features(ids[i], features.subspan(i * schema_.features, schema_.features));
  }

  void gather_labels(std::span<const RowId> ids, std::span<double> labels) const override {
    const std::size_t width = schema_.label_columns;
    for (std::size_t i = 0; i < ids.size(); ++i) data_->read_labels(ids[i], labels.subspan(i * width, width));
  }

  std::uint64_t content_hash(Monitor& monitor) const override {
    monitor.phase("reading " + schema_.name);
    std::uint64_t hash = 0;
    const auto add = [&](RowId, auto values) { hash = hash_bytes(std::as_bytes(values), hash); };
    scan_features(*this, monitor, add);
    scan_labels(*this, monitor, add);
    return hash;
  }

 private:
  std::shared_ptr<const CustomData> data_;
  Schema schema_;
};

}  // namespace

std::unique_ptr<Dataset> open_custom_data(const std::string& name, const Extensions& extensions) {
  return std::make_unique<CustomDataset>(name, extensions.data.at(name.substr(1)));
}

}  // namespace lockstep
