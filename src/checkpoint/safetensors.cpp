#include "checkpoint/safetensors.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/json.hpp"
#include "core/range.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;
constexpr std::size_t kMaxHeaderTokens = 2'000'000;  // A tensor takes about 12.
constexpr const char* kMetadataKey = "__metadata__";

// In the order of ElementType.
constexpr auto kTypeNames = std::to_array<std::string_view>(
    {"BOOL", "U8", "U16", "U32", "U64", "I8", "I16", "I32", "I64", "BF16", "F16", "F32", "F64"});

[[noreturn]] void refuse_damaged(const std::string& file, std::string_view cause) {
  refuse("{} is not a sound safetensors file: {}", file, cause);
}

SortedJson parse_header(const std::string& text, const std::string& file) {
  // The parser would take a zero byte for the end.
  if (!text.starts_with('{') || text.find('\0') != std::string::npos) refuse_damaged(file, "its header is not JSON");
  if (const std::string fault = find_json_fault(text, kMaxHeaderTokens); !fault.empty())
    refuse_damaged(file, "its header is damaged: " + fault);
  return SortedJson::parse(text);
}

struct Entry {
  StoredTensor tensor;
  Range place;
};

Entry parse_entry(const std::string& name, const SortedJson& fields, const std::string& file) {
  const auto sizes = [&](const char* key) {
    const SortedJson& list = fields.at(key);
    if (!std::all_of(list.begin(), list.end(), [](const SortedJson& size) { return size.is_number_unsigned(); })) {
      refuse_damaged(file, fmt::format("the {} of '{}' must be whole numbers from 0", key, name));
    }
    return list.get<std::vector<std::uint64_t>>();
  };
  const auto type_name = fields.at("dtype").get<std::string>();
  const auto* const type = std::ranges::find(kTypeNames, type_name);
  if (type == kTypeNames.end()) {
    refuse("{} holds '{}' as {}, which lockstep does not read; save it as F32", file, name, type_name);
  }
  StoredTensor tensor{name, static_cast<ElementType>(type - kTypeNames.begin()), sizes("shape")};
  const std::vector<std::uint64_t> offsets = sizes("data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1] ||
      array_bytes(tensor.type, tensor.shape) != offsets[1] - offsets[0]) {
    refuse_damaged(file, fmt::format("the data_offsets of '{}' do not match its shape and type", name));
  }
  return {std::move(tensor), {offsets[0], offsets[1]}};
}

struct Header {
  Metadata metadata;
  std::vector<Entry> entries;
};

Header read_header(const std::string& text, const std::string& file) {
  Header header;
  try {
    const SortedJson json = parse_header(text, file);
    for (const auto& item : json.items()) {
      if (item.key() != kMetadataKey) {
        header.entries.push_back(parse_entry(item.key(), item.value(), file));
      } else if (!item.value().is_null()) {
        header.metadata = item.value().get<Metadata>();
      }
    }
  } catch (const SortedJson::exception& error) {
    refuse_damaged(file, fmt::format("its header is damaged: {}", error.what()));
  }
  std::ranges::sort(header.entries, {},
                    [](const Entry& entry) { return std::pair(entry.place.begin, entry.place.end); });
  return header;
}

std::string own_header_text(std::span<const StoredTensor> tensors, const Metadata& metadata) {
  SortedJson header = {{kMetadataKey, metadata}};
  std::uint64_t offset = 0;
  for (const StoredTensor& tensor : tensors) {
    const std::uint64_t end = offset + array_bytes(tensor.type, tensor.shape).value();
    header[tensor.name] = {{"dtype", name_in(kTypeNames, tensor.type)},
                           {"shape", tensor.shape},
                           {"data_offsets", {std::exchange(offset, end), end}}};
  }
  std::string text = header.dump(-1, ' ', false, SortedJson::error_handler_t::replace);
  text.resize(round_up(text.size(), sizeof(std::uint64_t)), ' ');
  return text;
}

}  // namespace

void StoredTensor::read(std::size_t first, std::span<float> values) const {
  while (!values.empty()) {
    std::span<const std::byte> source = bytes;
    std::size_t start = 0;
    if (!slices.empty()) std::tie(start, source) = *std::prev(slices.upper_bound(first));
    source = source.subspan((first - start) * size_of(type));
    const std::size_t count = std::min(values.size(), source.size() / size_of(type));
    const ElementTable one_row{.data = source.data(), .type = type, .columns = count};
    one_row.convert(std::array<std::uint64_t, 1>{0}, values.first(count));
    first += count;
    values = values.subspan(count);
  }
}

std::string safetensors_header(std::span<const StoredTensor> tensors, const Metadata& metadata) {
  std::string text = own_header_text(tensors, metadata);
  const std::uint64_t bytes = text.size();
  return text.insert(0, reinterpret_cast<const char*>(&bytes), sizeof bytes);
}

void require_readable_header(std::span<const StoredTensor> tensors, const Metadata& metadata) {
  constexpr std::size_t kRoom = 1000;  // For figures that grow during a run.
  const std::string text = own_header_text(tensors, metadata);
  if (text.size() + kRoom > kMaxHeaderBytes) {
    refuse(
        "this model could not be saved: its header would take {} bytes, and safetensors allows {}; use fewer "
        "columns or categories, or --normalize none",
        format_count(text.size()), format_count(kMaxHeaderBytes));
  }
  if (const std::string fault = find_json_fault(text, kMaxHeaderTokens); !fault.empty())
    refuse("this model could not be read back, since {} in its header; use fewer layers", fault);
}

std::string read_header_text(InputFile& file) {
  const std::string start = file.peek(4);
  const std::uint64_t bytes = file.read_header_number(sizeof(std::uint64_t));
  if (bytes <= kMaxHeaderBytes) return file.read_header(bytes);
  // Only now, because a sound header's length may start with the byte that a pickle starts with.
  if (start == "PK\3\4" || start.starts_with('\x80')) {
    refuse(
        "{} is a zip archive or a pickle, as torch.save writes; save the weights with "
        "safetensors.torch.save_file(model.state_dict(), 'model.safetensors')",
        file.name());
  }
  refuse_damaged(file.name(), fmt::format("it claims a header of {} bytes, and the limit is {}", format_count(bytes),
                                          format_count(kMaxHeaderBytes)));
}

SafetensorsHeader parse_safetensors_header(const std::string& text, const std::string& file) {
  Header header = read_header(text, file);
  SafetensorsHeader parsed{std::move(header.metadata)};
  for (std::uint64_t end = 0; Entry& entry : header.entries) {
    if (entry.place.begin != end) {
      refuse_damaged(file, fmt::format("'{}' {}", entry.tensor.name,
                                       entry.place.begin < end ? "overlaps another tensor" : "follows a gap"));
    }
    end = entry.place.end;
    parsed.tensors.push_back(std::move(entry.tensor));
  }
  return parsed;
}

Metadata read_safetensors_metadata(const std::filesystem::path& path, Monitor& monitor) {
  InputFile file(path, monitor);
  return read_header(read_header_text(file), file.name()).metadata;
}

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path, MemoryBudget& memory, Monitor& monitor)
    : name_(path.string()) {
  InputFile file(path, monitor);
  const std::string text = read_header_text(file);
  SafetensorsHeader header = parse_safetensors_header(text, name_);
  header_hash_ = hash_text(text);
  metadata_ = std::move(header.metadata);
  tensors_ = std::move(header.tensors);

  std::uint64_t bytes = 0;
  for (const StoredTensor& tensor : tensors_) bytes += tensor.size() * size_of(tensor.type);
  data_ = file.read_rest(bytes, memory);
  for (std::span<const std::byte> rest = data_.view(); StoredTensor& tensor : tensors_) {
    tensor.bytes = rest.first(tensor.size() * size_of(tensor.type));
    rest = rest.subspan(tensor.bytes.size());
  }
}

bool SafetensorsFile::has_our_header() const { return hash_text(own_header_text(tensors_, metadata_)) == header_hash_; }

std::uint64_t SafetensorsFile::checksum(const std::string& header, std::size_t count, Monitor& monitor) const {
  StreamingHash hash;
  hash.add(std::as_bytes(std::span(header)), monitor);
  std::size_t bytes = 0;
  for (const StoredTensor& tensor : std::span(tensors_).first(count)) bytes += tensor.bytes.size();
  for_each_run(bytes, kHashPieceBytes, [&](Range piece) {
    hash.add(slice(data_.view(), piece), monitor);
    release_pages();
  });
  return hash.value();
}

}  // namespace lockstep
