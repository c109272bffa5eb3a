#include "core/error.hpp"
#include "data/table/table_file.hpp"

namespace lockstep {

std::unique_ptr<TableFile> open_parquet(const std::string& path, const DataSource& /*source*/, Monitor& /*monitor*/) {
  refuse(
      "cannot read {}: this lockstep was built without Parquet. Install Arrow's library (pip install pyarrow, or "
      "conda-forge's libparquet), and build it again",
      path);
}

}  // namespace lockstep
