#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "core/memory.hpp"
#include "lockstep/monitor.hpp"

namespace lockstep {

using RowId = std::uint64_t;

struct Schema {
  std::string name;         ///< For messages: the file as the user wrote it, or "synthetic".
  std::string labels_name;  ///< Likewise, where the labels came from.
  std::string storage;      ///< For people: "uint8 28x28, gzip", "float32, mapped".
  std::size_t features = 0;
  std::size_t label_columns = 1;
  std::size_t declared_classes = 0;  ///< Labels count from 0 up to this, if the source says so; otherwise 0.
  bool holds_pixels = false;         ///< IDX bytes, which `--normalize auto` divides by 255.
};

/// Samples as they are stored. Every rank sees all rows.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual const Schema& schema() const = 0;
  virtual std::uint64_t rows() const = 0;

  /// Writes one row of `features` floats for each id. Allocates nothing.
  virtual void gather(std::span<const RowId> ids, std::span<float> features) const = 0;

  /// Writes one row of `label_columns` values for each id.
  virtual void gather_labels(std::span<const RowId> ids, std::span<double> labels) const = 0;

  /// Equal on ranks that hold the same samples and labels.
  virtual std::uint64_t content_hash(Monitor& monitor) const = 0;
};

/// Which samples to take from a source that supplies both kinds: synthetic data, or a folder laid out like MNIST.
enum class Split { train, test };

struct DataSource {
  std::string data;    ///< As in `--data`.
  std::string labels;  ///< As in `--labels`; may be empty.
  Split split = Split::train;
  std::string labels_option = "--labels";  ///< The option that a message should point to.
};

std::unique_ptr<Dataset> open_dataset(const DataSource& source, MemoryBudget& memory, Monitor& monitor);

/// Whether `data` is a folder that holds test samples too, to be evaluated on without being asked.
bool has_test_split(const std::string& data);

}  // namespace lockstep
