#pragma once

// What the libFuzzer targets share. A reader may accept its input or refuse it; anything else is a finding.

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "core/file_descriptor.hpp"
#include "data/open_dataset.hpp"
#include "data/scan.hpp"
#include "lockstep/error.hpp"

namespace lockstep {

class FuzzedFile final : public Monitor {
 public:
  explicit FuzzedFile(std::string_view bytes) {
    if (write(file_.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) std::abort();
  }

  void phase(std::string_view) override {}
  void progress() override {}

  /// Calls `read(path, memory)`.
  template <class Read>
  int try_to(const Read& read) {
    try {
      MemoryBudget memory(256 << 20);
      read("/proc/self/fd/" + std::to_string(file_.get()), memory);
    } catch (const Error& error) {
      if (error.kind() != FailureKind::input) throw;
    }
    return 0;
  }

 private:
  FileDescriptor file_{memfd_create("fuzzed", 0)};
};

inline std::string_view text_of(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// Reads all rows and labels, and then again as data for a model that was trained on them.
inline int fuzz_reader(std::string_view bytes, const ReadOptions& options) {
  FuzzedFile file(bytes);
  return file.try_to([&](const std::string& path, MemoryBudget& memory) {
    DataSource source{.data = path, .labels = options.format == DataFormat::automatic ? path : "", .read = options};
    const std::unique_ptr<Dataset> data = open_dataset(source, memory, file);
    source.encoding = &data->schema().encoding;
    source.features = data->schema().features;
    const std::unique_ptr<Dataset> again = open_dataset(source, memory, file);
    if (again->rows() != data->rows() || again->schema().features != source.features) std::abort();
    scan_labels(*data, file, [](RowId, std::span<const double>) {});
    if (source.features < 100'000) scan_features(*data, file, [](RowId, std::span<const float>) {});
    std::vector<std::int32_t> ids(source.encoding->embedded_columns());
    for (RowId row = 0; !ids.empty() && row < again->rows(); ++row) again->gather_ids({kColumnsInput}, {&row, 1}, ids);
  });
}

}  // namespace lockstep
