#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/input.hpp"
#include "core/memory.hpp"
#include "data/conversation_tokens.hpp"
#include "data/encoding.hpp"
#include "data/file_lists.hpp"
#include "data/reading_group.hpp"
#include "lockstep/extensions.hpp"
#include "lockstep/monitor.hpp"
#include "lockstep/read_options.hpp"

namespace lockstep {

using RowId = std::uint64_t;
struct FileSelection;
struct SparseRows;
struct TextSource;
class TextDataset;

struct Schema {
  std::string name;         ///< For messages: the file as the user wrote it, or "synthetic".
  std::string labels_name;  ///< For messages: where the labels came from.
  std::string storage;      ///< For people: "uint8 28x28, gzip", "float32, mapped".
  std::size_t features = 0;
  std::size_t label_columns = 1;        ///< 0 if there are no labels, and none were needed.
  std::size_t declared_classes = 0;     ///< Labels count from 0 up to this, if the source says so; otherwise 0.
  bool holds_pixels = false;            ///< IDX bytes, which `--normalize auto` divides by 255.
  bool holds_bytes = false;             ///< Any uint8 array, which may be pixels too.
  bool mixes_types = false;             ///< Its files differ in the two fields above, which describe the first file.
  bool holds_doubles = false;           ///< Some features may have more digits than a float holds.
  bool is_table = false;                ///< Columns in units of their own, which `--normalize auto` standardises.
  bool holds_conversations = false;     ///< Rows of tokens, of which `features` is the most that a sequence may have.
  Shape stored_shape;                   ///< Empty unless the source says that its rows are images.
  bool has_channels_last = false;       ///< In those rows.
  std::vector<std::size_t> label_axes;  ///< Of one sample's labels, if they are an array's.
  bool is_streamed = false;             ///< Rows are decoded as they are needed, and each has a path.
  Encoding encoding;
  std::shared_ptr<const FileSelection> selection;  ///< Of image files.
  std::vector<std::string> kept_columns;  ///< The source's, where a name with a comma in it has been put together.
  std::vector<std::string> notes;         ///< What the user should be told of how it was read, a line each.
  ReadingGroup* group = &ReadingGroup::alone();
};

struct IdRequest {
  std::string_view input;      ///< One of the names in core/input.hpp.
  std::size_t text_shift = 0;  ///< Windows of text start this many tokens later, but the last no later than it can.
};

/// Samples as they are stored. Every rank sees all rows, unless its group is sharded.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual const Schema& schema() const = 0;
  virtual std::uint64_t rows() const = 0;

  /// Writes one row of `features` floats for each id. Allocates nothing, unless the schema `is_streamed`.
  virtual void gather(std::span<const RowId> ids, std::span<float> features) const = 0;

  /// Like `gather`, if the schema `holds_pixels`.
  virtual void gather_bytes(std::span<const RowId> ids, std::span<std::uint8_t> features) const;

  /// Like `gather`, with all digits.
  virtual void gather_doubles(std::span<const RowId> ids, std::span<double> features) const;

  /// Replaces `rows`. Only for data whose encoding is sparse.
  virtual void gather_sparse(std::span<const RowId> ids, SparseRows& rows) const;

  /// Writes each row's values of an input that holds ids, such as its tokens. Only for an input that the data has.
  virtual void gather_ids(const IdRequest& request, std::span<const RowId> ids, std::span<std::int32_t> values) const;

  /// Only if the schema `holds_conversations`.
  virtual ConversationTokens conversation(RowId id) const;

  /// Writes one row of `label_columns` values for each id.
  virtual void gather_labels(std::span<const RowId> ids, std::span<double> labels) const = 0;

  /// Says that these rows will be gathered soon. Any thread may call it, like the gathers.
  virtual void prefetch(std::span<const RowId> /*ids*/) const {}

  /// Drops the rows that were prefetched before the last such call, and that nobody has gathered.
  virtual void forget_old_prefetches() const {}

  /// Whether a row only holds the place of a file that cannot be decoded, for `predict`.
  virtual bool is_placeholder(RowId /*id*/) const { return false; }

  /// The file that is a row of streamed data.
  virtual std::string path_of(RowId /*id*/) const { return {}; }

  /// A row's cell in one of the source's `kept_columns`, as text.
  virtual std::string kept_text(RowId /*id*/, std::size_t /*column*/) const { return {}; }

  /// For messages: where a row stands in the source, of which this may be only a part.
  virtual RowId row_in_source(RowId id) const { return id; }

  // For a reader whose encoding depends on the rows. All ranks call these together.

  /// Works it out again from `ids` alone, and returns what the user should know of the change.
  virtual std::vector<std::string> fit_encoding(std::span<const RowId> /*ids*/, Monitor& /*monitor*/) { return {}; }

  /// Replaces it with one that was worked out from these same files.
  virtual void adopt_encoding(const Encoding& /*encoding*/, Monitor& /*monitor*/) {}

  /// Null unless its samples are windows of tokens, of which --eval-split holds out the last.
  virtual const TextDataset* text() const { return nullptr; }

  /// Equal on ranks that hold the same samples and labels.
  virtual std::uint64_t content_hash(Monitor& monitor) const = 0;
};

/// Which samples to take from a source that supplies both kinds: synthetic data, or a folder.
enum class Split { train, test };

struct DataSource {
  std::string data;    ///< As in `--data`.
  std::string labels;  ///< As in `--labels`; may be empty.
  Split split = Split::train;
  std::string labels_option = "--labels";  ///< The option that a message should point to.
  ReadOptions read;
  ReadingGroup* group = &ReadingGroup::alone();

  const Extensions* extensions = nullptr;

  // For data that a model is applied to: how its training data was read, and how wide that came out.
  const Encoding* encoding = nullptr;
  std::size_t features = 0;
  bool is_for_training = true;  ///< If not, nothing may be fitted: a row's features depend on that row alone.
  bool needs_labels = true;     ///< If not, any that there are go unread.
  std::vector<std::string> kept_columns;

  const Encoding* resumed = nullptr;  ///< A checkpoint's, whose run may have read its table by older rules.
  const std::vector<FileSelection>* resumed_selections = nullptr;
  FileLists* file_lists = nullptr;     ///< Of a training run.
  bool lists_by_legacy_rules = false;  ///< For a checkpoint without those, or a legacy model: it finds the same files.
  bool has_foreign_weights = false;    ///< Another program's, which may have put classes in an order of its own.
  bool has_new_labels = false;         ///< The encoding's classes do not apply.
  bool wants_images = false;           ///< Rows that the source gives a shape are to keep it.
  bool takes_any_size = false;         ///< That shape need not have the encoding's height and width.
  bool stretches_images = false;       ///< As in `ImageEncoding`.

  const TextSource* text = nullptr;  ///< Null unless the data is for a language model.
  std::function<void(std::string_view)> note = [](std::string_view) {
  };  ///< For lines that cannot wait until it is read.
  bool lists_all_faults = false;  ///< As a dry run does.
  std::vector<int> cores;         ///< That reading may use.

  /// The `files` of a folder or glob, without any that were added after the run began.
  template <class File, class Name = std::identity>
  std::vector<File> without_added(const std::string& place, std::vector<File> files, Name name_of = {}) const {
    if (file_lists == nullptr || files.empty()) return files;
    if (const std::vector<std::string> added = file_lists->remove_added(place, files, name_of); !added.empty()) {
      note("warning: the run keeps the files that it began with, and leaves out what " + place +
           " has gained since: " + format_list(added));
    }
    return files;
  }

  /// For data that has no `things`, such as "rows", in any shard.
  [[noreturn]] void refuse_empty(std::string_view things) const;

  /// The files that a path or glob names, as `without_added` leaves them.
  std::vector<std::string> files_of(const std::string& pattern) const;

  /// As in `Encoding`.
  bool is_legacy() const {
    return (encoding != nullptr && encoding->is_legacy) || (resumed != nullptr && resumed->is_legacy);
  }
};

/// The rows of each shard, or of the whole. All ranks call these together.
std::vector<std::uint64_t> rows_by_shard(const Dataset& data);
std::uint64_t total_rows(const Dataset& data);

}  // namespace lockstep
