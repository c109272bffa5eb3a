#include "core/error.hpp"
#include "data/table/table_file.hpp"
#include "data/text/text_reader.hpp"

namespace lockstep {

namespace {

[[noreturn]] void refuse_parquet(const std::string& path) {
  refuse(
      "cannot read {}: this lockstep was built without Parquet. Install Arrow's library (pip install pyarrow, or "
      "conda-forge's libparquet), and build it again",
      path);
}

}  // namespace

std::unique_ptr<JsonRows> open_parquet_rows(const std::string& path, Monitor& /*monitor*/) { refuse_parquet(path); }

std::unique_ptr<TableFile> open_parquet(const std::string& path, const DataSource& /*source*/, Monitor& /*monitor*/) {
  refuse_parquet(path);
}

}  // namespace lockstep
