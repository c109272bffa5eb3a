#include "core/json.hpp"

#include <set>
#include <vector>

#include "core/error.hpp"

namespace lockstep {
namespace {

class JsonInspector final : public SortedJson::json_sax_t {
 public:
  explicit JsonInspector(std::size_t max_tokens) : max_tokens_(max_tokens) {}

  const std::string& fault() const { return fault_; }

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(number_integer_t /*value*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count(); }
  bool string(string_t& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (keys_.back().insert(name).second) return count();
    return fail(fmt::format("the key '{}' appears twice", name));
  }

  bool parse_error(std::size_t /*place*/, const std::string& /*token*/, const SortedJson::exception& error) override {
    constexpr std::size_t kMaxQuoted = 300;  // The parser quotes a bad token whole.
    return fail(printable(error.what(), kMaxQuoted));
  }

 private:
  bool fail(std::string fault) {
    fault_ = std::move(fault);
    return false;
  }

  bool count() {
    return ++tokens_ <= max_tokens_ ||
           fail(fmt::format("it has more than the limit of {} JSON tokens", format_count(max_tokens_)));
  }

  bool enter() {
    constexpr std::size_t kMaxDepth = 64;
    keys_.emplace_back();
    return keys_.size() <= kMaxDepth ? count() : fail(fmt::format("it nests deeper than the limit of {}", kMaxDepth));
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::size_t max_tokens_;
  std::size_t tokens_ = 0;
  std::vector<std::set<std::string>> keys_;  ///< Of each open object or array.
  std::string fault_;
};

}  // namespace

std::string find_json_fault(std::string_view text, std::size_t max_tokens) {
  JsonInspector inspector(max_tokens);
  SortedJson::sax_parse(text, &inspector);
  return inspector.fault();
}

SortedJson parse_json(std::string_view text, std::string_view origin, std::size_t max_tokens) {
  if (const std::string fault = find_json_fault(text, max_tokens); !fault.empty())
    refuse("{} is not sound JSON: {}", origin, fault);
  return SortedJson::parse(text);
}

}  // namespace lockstep
