// Hugging Face's tokenizer.json.

#include <utf8proc.h>

#include <algorithm>
#include <map>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/json.hpp"
#include "core/unicode.hpp"
#include "data/text/tokenizer.hpp"

namespace lockstep {
namespace {

// Unicode's White_Space, which is what \s means to `tokenizers`. PCRE2's own has U+180E too.
constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";

/// A rule for cutting text into words. {0} stands for `kSpaces`.
struct WordRule {
  std::string_view words;
  std::string_view boundary;
};

constexpr WordRule kGpt2Rule{R"('s|'t|'re|'ve|'m|'ll|'d| ?\pL+| ?\pN+| ?[^{0}\pL\pN]+|[{0}]+(?![^{0}])|[{0}]+)",
                             R"((?<=[^{0}])[{0}])"};
// Llama 3 takes up to three digits together, and Qwen one. {1} stands for that count, as a quantifier.
constexpr WordRule kLlama3Rule{
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\pL\pN]?\pL+|\pN{1}| ?[^{0}\pL\pN]+[\r\n]*|[{0}]*[\r\n]+|[{0}]+(?![^{0}])|[{0}]+)",
    R"((?<=[^{0}]) |(?<=\n)[^{0}])"};
constexpr std::string_view kLlama3InFiles =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::size_t kMaxJsonTokens = 8'000'000;

Pattern with_spaces(std::string_view expression, std::string_view digits) {
  return Pattern(fmt::format(fmt::runtime(expression), kSpaces, digits));
}

std::string without_space_marks(std::string_view token) {
  std::string text;
  while (!token.empty()) {
    const std::string_view character = take_character(token);
    text += character == kSpaceMark ? " " : character;
  }
  return text;
}

/// The file spells each byte as a character: those that print as themselves, and the rest from U+0100 on.
std::array<std::string, 256> byte_characters() {
  std::array<std::string, 256> characters;
  for (int byte = 0, stand_in = 0x100; byte < 256; ++byte) {
    const bool prints = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    std::array<utf8proc_uint8_t, 4> bytes{};
    characters[byte].assign(bytes.begin(),
                            bytes.begin() + utf8proc_encode_char(prints ? byte : stand_in++, bytes.data()));
  }
  return characters;
}

class TokenizerReader {
 public:
  TokenizerReader(Tokenizer& tokenizer, const std::string& origin) : origin_(origin), tokenizer_(tokenizer) {}

  // Its truncation and padding are what the last call before saving asked for, and transformers sets them anew.
  void read_file(const SortedJson& file) {
    read_normalizers(steps_of(file.value("normalizer", SortedJson()), "normalizers"));
    read_pre_tokenizers(steps_of(file.at("pre_tokenizer"), "pretokenizers"));
    for (const SortedJson& step : steps_of(file.value("decoder", SortedJson()), "decoders"))
      check_decoder(step.at("type"));
    read_model(file.at("model"));
    if (tokenizer_.space_marks) choose_cuts_at_spaces();
    if (tokenizer_.merges.empty() && tokenizer_.whole_words.empty() && !tokenizer_.composes && !tokenizer_.space_marks)
      tokenizer_.boundary.emplace("(?s).");
    read_added_tokens(file.value("added_tokens", SortedJson::array()));
    for (const SortedJson& step : steps_of(file.value("post_processor", SortedJson()), "processors"))
      read_post_processor(step);
  }

  void read_config(const SortedJson& config) {
    require_off(config, "split_special_tokens");
    if (!tokenizer_.space_marks) require_off(config, "add_prefix_space");
    const SortedJson added = config.value("added_tokens_decoder", SortedJson::object());
    for (const auto& item : added.items()) {
      if (tokenizer_.added_id(item.value().at("content"))) continue;
      SortedJson token = item.value();
      token["id"] = parse_count(item.key(), "an id in " + origin_);
      read_added_tokens(SortedJson::array({token}));
    }
  }

 private:
  [[noreturn]] void unimplemented(std::string_view what, const SortedJson& value) const {
    refuse(
        "{} has the {} {}, which lockstep does not implement; it reads BPE as GPT-2, SmolLM, Llama, Qwen and Mistral "
        "have it",
        origin_, what, printable(value.dump(), 200));
  }

  void require_off(const SortedJson& part, const char* key) const {
    const SortedJson value = part.value(key, SortedJson());
    if (!value.is_null() && value != false && value != "" && value != 0) unimplemented(key, value);
  }

  static SortedJson steps_of(const SortedJson& part, const char* list) {
    if (part.is_null()) return SortedJson::array();
    return part.at("type") == "Sequence" ? part.at(list) : SortedJson::array({part});
  }

  TokenId define(const SortedJson& id, std::string spelling) {
    if (!id.is_number_unsigned() || id >= kMaxVocabulary)
      refuse("{} has the id {}; ids are from 0 to {}", origin_, id.dump(), format_count(kMaxVocabulary - 1));
    tokenizer_.spellings.resize(std::max(tokenizer_.spellings.size(), id.get<std::size_t>() + 1));
    tokenizer_.spellings[id] = std::move(spelling);
    return id;
  }

  /// Empty if some character stands for no byte.
  std::optional<std::string> bytes_of(std::string_view token) const {
    std::string bytes;
    for (std::size_t length = 0; !token.empty(); token.remove_prefix(length)) {
      length = static_cast<unsigned char>(token.front()) < 0x80 ? 1 : 2;
      const auto byte = bytes_by_character_.find(std::string(token.substr(0, length)));
      if (byte == bytes_by_character_.end()) return {};
      bytes += byte->second;
    }
    return bytes;
  }

  IdsByText read_byte_vocabulary(const SortedJson& model) {
    require_off(model, "byte_fallback");
    for (int byte = 0; const std::string& character : byte_characters())
      bytes_by_character_[character] = static_cast<char>(byte++);
    const bool ignores_merges = model.value("ignore_merges", false);
    IdsByText ids;
    for (const auto& [token, id] : model.at("vocab").get_ref<const SortedJson::object_t&>()) {
      const std::optional<std::string> bytes = bytes_of(token);
      ids[token] = define(id, bytes.value_or(token));
      if (bytes && bytes->size() == 1) tokenizer_.byte_ids[static_cast<unsigned char>(bytes->front())] = ids[token];
      if (bytes && ignores_merges) tokenizer_.whole_words[*bytes] = id;
    }
    if (std::ranges::count(tokenizer_.byte_ids, std::optional<TokenId>()) > 0) require_off(model, "unk_token");
    return ids;
  }

  IdsByText read_character_vocabulary(const SortedJson& model) {
    require_off(model, "ignore_merges");
    IdsByText ids;
    for (const auto& [token, id] : model.at("vocab").get_ref<const SortedJson::object_t&>()) {
      ids[token] = define(id, without_space_marks(token));
      if (std::string_view rest = token; !rest.empty() && take_character(rest) != " " && rest.empty())
        tokenizer_.character_ids[without_space_marks(token)] = id;
    }
    for (int byte = 0; byte < 256 && model.value("byte_fallback", false); ++byte) {
      if (const auto found = ids.find(fmt::format("<0x{:02X}>", byte)); found != ids.end()) {
        tokenizer_.byte_ids[byte] = found->second;
        tokenizer_.spellings[found->second] = static_cast<char>(byte);
      }
    }
    if (!tokenizer_.character_ids.contains(" ")) unimplemented("vocabulary without", kSpaceMark);
    const SortedJson unknown = model.value("unk_token", SortedJson());
    if (unknown.is_string()) tokenizer_.unknown = model.at("vocab").at(unknown.get<std::string>());
    tokenizer_.fuses_unknown = model.value("fuse_unk", false);
    return ids;
  }

  // SentencePiece's BPE takes a whole text as one word. But unless a token spans two, words give the same ids, faster.
  void choose_cuts_at_spaces() {
    const auto spans_words = [](const std::string& token) {
      return token.find(' ', token.find_first_not_of(' ')) != token.npos;
    };
    if (tokenizer_.word_patterns.empty()) {
      if (std::ranges::any_of(tokenizer_.spellings, spans_words)) return;
      tokenizer_.word_patterns.emplace_back(" *[^ ]+");
    }
    tokenizer_.boundary.emplace(R"((?<=[^ \x{2581}]) )");
  }

  void read_model(const SortedJson& model) {
    if (const SortedJson type = model.value("type", SortedJson("BPE")); type != "BPE") unimplemented("model", type);
    for (const char* const key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"})
      require_off(model, key);
    IdsByText ids = tokenizer_.space_marks ? read_character_vocabulary(model) : read_byte_vocabulary(model);
    for (const std::string& spelling : tokenizer_.spellings)
      tokenizer_.vocabulary_hash = hash_text(spelling, tokenizer_.vocabulary_hash);
    for (const SortedJson& merge : model.at("merges")) {
      const auto [left, right] =
          merge.is_string() ? halves_of(merge) : merge.get<std::pair<std::string, std::string>>();
      if (!ids.contains(left) || !ids.contains(right) || !ids.contains(left + right))
        refuse("{} has the merge {}, of tokens that are not in its vocabulary", origin_, merge.dump());
      tokenizer_.merges.add(ids[left], ids[right], ids[left + right]);
    }
  }

  static std::pair<std::string, std::string> halves_of(const std::string& merge) {
    const std::size_t space = merge.find(' ');
    return {merge.substr(0, space), space == merge.npos ? "" : merge.substr(space + 1)};
  }

  void read_normalizers(const SortedJson& steps) {
    const SortedJson prepend{{"type", "Prepend"}, {"prepend", kSpaceMark}};
    const SortedJson replace{{"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", kSpaceMark}};
    if (steps == SortedJson::array({prepend, replace})) {
      tokenizer_.space_marks = {/*are_normalized=*/true, SpaceMarks::Prefix::after_added_tokens_too};
    } else if (steps == SortedJson::array({replace})) {
      tokenizer_.space_marks = {/*are_normalized=*/true, SpaceMarks::Prefix::never};
    } else if (steps.size() == 1 && steps[0].at("type") == "NFC") {
      tokenizer_.composes = true;
    } else if (!steps.empty()) {
      unimplemented("normalizer", steps);
    }
  }

  void read_metaspace(const SortedJson& step) {
    using enum SpaceMarks::Prefix;
    if (step.at("replacement") != kSpaceMark) unimplemented("pre_tokenizer", step);
    const std::string scheme = step.value("add_prefix_space", true) ? step.value("prepend_scheme", "always") : "never";
    tokenizer_.space_marks = {.prefix = scheme == "always"  ? after_added_tokens_too
                                        : scheme == "first" ? at_the_start
                                                            : never};
    if (step.value("split", true)) tokenizer_.word_patterns.emplace_back(" [^ ]*");
  }

  /// The quantifier of the digits, if `step` cuts words as Llama 3 or Qwen does.
  static std::optional<std::string_view> digits_in_split(const SortedJson& step) {
    for (const std::string_view digits : {"{1,3}", ""}) {
      const SortedJson pattern{{"Regex", fmt::format(kLlama3InFiles, digits)}};
      if (step == SortedJson{{"type", "Split"}, {"pattern", pattern}, {"behavior", "Isolated"}, {"invert", false}})
        return digits;
    }
    return {};
  }

  void read_pre_tokenizers(const SortedJson& steps) {
    if (tokenizer_.space_marks && steps.empty()) return;
    if (!tokenizer_.space_marks && steps.size() == 1 && steps[0].at("type") == "Metaspace")
      return read_metaspace(steps[0]);
    if (tokenizer_.space_marks || steps.empty() || steps.back().at("type") != "ByteLevel")
      unimplemented("pre_tokenizer", steps.empty() ? SortedJson() : steps.back());
    for (const SortedJson& step : steps) {
      if (&step == &steps.back()) {
        require_off(step, "add_prefix_space");
        if (step.value("use_regex", true)) add_rule(kGpt2Rule, step);
      } else if (step.at("type") == "Digits" && tokenizer_.word_patterns.empty()) {
        tokenizer_.word_patterns.emplace_back(step.value("individual_digits", false) ? R"(\pN)" : R"(\pN+)");
      } else if (const std::optional<std::string_view> digits = digits_in_split(step)) {
        add_rule(kLlama3Rule, step, *digits);
      } else {
        unimplemented("pre_tokenizer", step);
      }
    }
  }

  void add_rule(WordRule rule, const SortedJson& step, std::string_view digits = "") {
    if (tokenizer_.boundary) unimplemented("second pre_tokenizer", step);
    tokenizer_.word_patterns.push_back(with_spaces(rule.words, digits));
    tokenizer_.boundary = with_spaces(rule.boundary, digits);
  }

  void check_decoder(const std::string& type) const {
    constexpr std::array kOfSentencePiece{"Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"};
    if (tokenizer_.space_marks ? std::ranges::count(kOfSentencePiece, type) == 0 : type != "ByteLevel")
      unimplemented("decoder", type);
  }

  std::string normalized(const std::string& text) const {
    const std::optional<SpaceMarks>& marks = tokenizer_.space_marks;
    if (tokenizer_.composes) return to_nfc(text).value();
    if (!marks || !marks->are_normalized || text.empty()) return text;
    return (marks->prefix == SpaceMarks::Prefix::never ? "" : " ") + without_space_marks(text);
  }

  // A token of the byte fallback may be listed here too, and still spells its byte.
  void read_added_tokens(const SortedJson& tokens) {
    for (const SortedJson& token : tokens) {
      for (const char* const key : {"single_word", "lstrip", "rstrip"}) require_off(token, key);
      const std::string content = token.at("content");
      const bool is_byte = tokenizer_.space_marks && token.at("id").is_number_unsigned() &&
                           std::ranges::count(tokenizer_.byte_ids, token["id"].get<TokenId>()) > 0;
      const TokenId id = is_byte ? token["id"].get<TokenId>() : define(token.at("id"), content);
      if (!content.empty()) tokenizer_.added_ids[content] = id;
      if (token.value("special", false)) tokenizer_.special.add(content, id);
      if (token.value("normalized", false)) {
        tokenizer_.normalized_added.add(normalized(content), id);
      } else {
        tokenizer_.raw_added.add(content, id);
      }
    }
  }

  void read_post_processor(const SortedJson& step) {
    if (step.at("type") == "ByteLevel") return;  // It only trims offsets.
    if (step.at("type") != "TemplateProcessing") unimplemented("post_processor", step.at("type"));
    const SortedJson& parts = step.at("single");
    for (const SortedJson& part : parts) {
      if (part.contains("Sequence") != (&part == &parts.back())) unimplemented("template", parts);
      if (&part == &parts.back()) return;
      for (const SortedJson& id :
           step.at("special_tokens").at(part.at("SpecialToken").at("id").get<std::string>()).at("ids")) {
        if (!id.is_number_unsigned() || id >= tokenizer_.spellings.size()) unimplemented("template", parts);
        tokenizer_.prompt_start.push_back(id);
      }
    }
  }

  const std::string& origin_;
  Tokenizer& tokenizer_;
  std::unordered_map<std::string, char> bytes_by_character_;
};

}  // namespace

Tokenizer parse_tokenizer(std::string_view json, const std::string& origin) {
  try {
    Tokenizer tokenizer;
    TokenizerReader(tokenizer, origin).read_file(parse_json(json, origin, kMaxJsonTokens));
    return tokenizer;
  } catch (const SortedJson::exception& error) {
    refuse("{} is no tokenizer.json of Hugging Face's: {}", origin, error.what());
  }
}

void apply_tokenizer_config(Tokenizer& tokenizer, std::string_view json, const std::string& origin) {
  try {
    TokenizerReader(tokenizer, origin).read_config(parse_json(json, origin));
  } catch (const SortedJson::exception& error) {
    refuse("{} is no tokenizer_config.json of Hugging Face's: {}", origin, error.what());
  }
}

// `tokenizers` numbers added tokens by their order, so those that only tokenizer_config.json had are listed too.
std::string with_special_tokens(std::string json, const Tokenizer& tokenizer, std::span<const std::string> tokens) {
  IdsByText ids = tokenizer.added_ids;
  for (auto next = static_cast<TokenId>(tokenizer.spellings.size()); const std::string& token : tokens) {
    if (ids.contains(token)) continue;
    const std::optional<TokenId> own = tokenizer.id_of(token);
    ids[token] = own ? *own : next++;
  }
  if (ids.size() == tokenizer.added_ids.size()) return json;
  SortedJson file = SortedJson::parse(json);
  std::map<TokenId, SortedJson> listed;
  for (const SortedJson& token : file["added_tokens"]) listed[token.at("id")] = token;
  for (const auto& [text, id] : ids) {
    listed.try_emplace(id,
                       SortedJson{{"id", id},
                                  {"content", text},
                                  {"single_word", false},
                                  {"lstrip", false},
                                  {"rstrip", false},
                                  {"normalized", tokenizer.normalized_added.ids().contains(text)},
                                  {"special", !tokenizer.added_id(text) || tokenizer.special.ids().contains(text)}});
  }
  file["added_tokens"] = SortedJson::array();
  for (const auto& [id, token] : listed) file["added_tokens"].push_back(token);
  return file.dump();
}

std::string byte_tokenizer_json() {
  Json vocabulary;
  for (int byte = 0; const std::string& character : byte_characters()) vocabulary[character] = byte++;
  const Json byte_level{
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", false}};
  return json_line({{"version", "1.0"},
                    {"added_tokens", Json::array()},
                    {"pre_tokenizer", byte_level},
                    {"decoder", byte_level},
                    {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}}});
}

}  // namespace lockstep
