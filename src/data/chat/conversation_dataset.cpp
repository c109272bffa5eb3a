#include "data/chat/conversation_dataset.hpp"

#include <array>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "data/chat/chat_format.hpp"
#include "data/growing_bytes.hpp"
#include "data/text/encoder_pool.hpp"
#include "data/text/text_reader.hpp"

namespace lockstep {
namespace {

// Parsed conversations are three arrays: the tokens; where each sequence starts among them, and the last one ends; and
// the same for each row among the sequences.

enum Count { kRows, kSequences, kTokens, kTrainedTokens, kLeftOut, kCut, kWithSpecialTokens, kWithLostCalls, kCounts };

struct Summary {
  std::array<double, kCounts> counts{};
  std::array<std::string, kCounts> first_places;  ///< Of the rows that a warning counts.
  bool ends_turns = true;

  std::size_t operator[](Count count) const { return static_cast<std::size_t>(counts[count]); }
  void add_row(Count count, const std::string& place) {
    if (counts[count]++ == 0) first_places[count] = place.substr(0, place.find_last_not_of(',') + 1);
  }
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Summary, counts, first_places, ends_turns)

class ConversationParser {
 public:
  ConversationParser(const DataSource& source, GrowingBytes& tokens, MemoryBudget& memory, Monitor& monitor)
      : options_(source.read),
        format_(*source.text),
        pool_(source, monitor),
        tokens_(tokens),
        sequence_bounds_(memory, "the conversations of " + source.data),
        row_bounds_(memory, "the conversations of " + source.data) {
    sequence_bounds_.append_value(std::uint64_t{0});
    row_bounds_.append_value(std::uint64_t{0});
    summary_.ends_turns =
        format_.has_template() ? !format_.end_of_turn().empty() : !source.text->encoding.end_of_text.empty();
  }

  void add(JsonRow row) {
    constexpr std::size_t kRowsForEachThread = 256;
    waiting_.push_back(std::move(row));
    if (waiting_.size() == kRowsForEachThread * pool_.size()) flush();
  }

  std::string finish() {
    flush();
    if (summary_[kTokens] % 2 == 1) tokens_.append_value(FlaggedToken{});  // To align the bounds.
    tokens_.append(sequence_bounds_.view());
    tokens_.append(row_bounds_.view());
    std::string bytes;
    SortedJson::to_cbor(summary_, bytes);
    return bytes;
  }

 private:
  void flush() {
    std::vector<EncodedConversation> encoded(waiting_.size());
    pool_.run(waiting_.size(), [&](std::size_t index, Encoder& encoder) {
      encoded[index] = format_.encode(read_conversation(waiting_[index], options_, /*needs_answer=*/true),
                                      options_.loss_on, encoder);
    });
    for (std::size_t index = 0; index < waiting_.size(); ++index) store(encoded[index], waiting_[index].place);
    waiting_.clear();
    pool_.show_progress(format_count(summary_[kRows], "conversation"));
  }

  void store(const EncodedConversation& conversation, const std::string& place) {
    if (conversation.was_cut) summary_.add_row(kCut, place);
    if (conversation.lost_tool_calls) summary_.add_row(kWithLostCalls, place);
    if (conversation.sequences.empty()) return summary_.add_row(kLeftOut, place);
    if (conversation.had_special_tokens) summary_.add_row(kWithSpecialTokens, place);
    for (const std::vector<FlaggedToken>& tokens : conversation.sequences) {
      tokens_.append({reinterpret_cast<const char*>(tokens.data()), tokens.size() * sizeof(FlaggedToken)});
      ++summary_.counts[kSequences];
      summary_.counts[kTokens] += static_cast<double>(tokens.size());
      summary_.counts[kTrainedTokens] += static_cast<double>(count_trained(tokens));
      sequence_bounds_.append_value(std::uint64_t{summary_[kTokens]});
    }
    ++summary_.counts[kRows];
    row_bounds_.append_value(std::uint64_t{summary_[kSequences]});
  }

  const ReadOptions& options_;
  ChatFormat format_;
  EncoderPool pool_;
  std::vector<JsonRow> waiting_;
  GrowingBytes& tokens_;
  GrowingBytes sequence_bounds_;
  GrowingBytes row_bounds_;
  Summary summary_;
};

class ConversationDataset final : public Dataset {
 public:
  ConversationDataset(Schema schema, ParsedConversations parsed, const Summary& summary)
      : schema_(std::move(schema)),
        parsed_(std::move(parsed)),
        rows_(summary[kRows]),
        tokens_(reinterpret_cast<const FlaggedToken*>(parsed_.bytes.data())) {
    if (rows_ == 0) return;
    sequence_bounds_ = reinterpret_cast<const std::uint64_t*>(tokens_ + round_up(summary[kTokens], 2));
    row_bounds_ = sequence_bounds_ + summary[kSequences] + 1;
  }

  const Schema& schema() const override { return schema_; }
  std::uint64_t rows() const override { return rows_; }
  ConversationTokens conversation(RowId id) const override {
    return {tokens_, {sequence_bounds_ + row_bounds_[id], sequence_bounds_ + row_bounds_[id + 1] + 1}};
  }
  // Conversations have neither float features nor labels.
  void gather(std::span<const RowId> /*ids*/, std::span<float> /*features*/) const override {}
  void gather_labels(std::span<const RowId> /*ids*/, std::span<double> /*labels*/) const override {}
  std::uint64_t content_hash(Monitor& monitor) const override {
    return hash_in_pieces(std::as_bytes(std::span(parsed_.bytes)), rows_, monitor);
  }

 private:
  Schema schema_;
  ParsedConversations parsed_;
  std::uint64_t rows_;
  const FlaggedToken* tokens_;
  const std::uint64_t* sequence_bounds_ = nullptr;
  const std::uint64_t* row_bounds_ = nullptr;
};

Summary summary_in(std::string_view bytes) {
  return bytes.empty() ? Summary() : SortedJson::from_cbor(bytes).get<Summary>();
}

Summary summary_of_all_shards(ReadingGroup& group, std::string_view own) {
  Summary total;
  for (const std::string& bytes : group.across_shards(own)) {
    const Summary theirs = summary_in(bytes);
    total.ends_turns = total.ends_turns && theirs.ends_turns;
    for (std::size_t count = 0; count < kCounts; ++count) {
      if (total.counts[count] == 0) total.first_places[count] = theirs.first_places[count];
      total.counts[count] += theirs.counts[count];
    }
  }
  return total;
}

std::vector<std::string> notes_on(const Summary& total, std::size_t context) {
  std::vector<std::string> notes;
  const auto warn = [&](Count count, const std::string& what) {
    if (total[count] > 0)
      notes.push_back(
          fmt::format("warning: {}, first {}, {}", format_count(total[count], "row"), total.first_places[count], what));
  };
  warn(kCut, fmt::format("did not fit the context of {}, and lost what follows that", format_count(context, "token")));
  warn(kLeftOut,
       fmt::format("had no answer to learn from{}, and will be left out", total[kCut] > 0 ? " within it" : ""));
  warn(kWithSpecialTokens, "had special tokens typed in a message, which stay plain text");
  warn(kWithLostCalls, "had tool calls, which this chat template does not write, so they are not trained");
  if (!total.ends_turns)
    notes.emplace_back("warning: nothing marks the end of an answer, so the model will not learn to stop");
  if (total[kSequences] > total[kRows]) {
    notes.push_back(fmt::format(
        "the template rewrites earlier turns, so the conversations make {}, each as its answers are seen in use",
        format_count(total[kSequences], "sequence")));
  }
  return notes;
}

}  // namespace

std::string parse_conversations(TextReader& reader, const DataSource& source, GrowingBytes& parsed,
                                MemoryBudget& memory, Monitor& monitor) {
  if (const std::string field = unread_input_field(reader.first_row()->fields, source.read); !field.empty())
    source.note(fmt::format("warning: {} has the field {}, which is no part of the prompt", source.data, field));
  ConversationParser parser(source, parsed, memory, monitor);
  reader.read_rows([&](JsonRow row) { parser.add(std::move(row)); });
  return parser.finish();
}

std::unique_ptr<Dataset> make_conversations(Schema schema, const DataSource& source, ParsedConversations parsed) {
  const Summary total = summary_of_all_shards(*source.group, parsed.summary);
  const std::size_t context = schema.features = schema.encoding.text.context = source.text->conversation_context;
  if (total[kRows] == 0 && total[kCut] > 0)
    refuse("no row of {} has an answer within the context of {}; raise --context", source.data,
           format_count(context, "token"));
  if (total[kRows] == 0)
    refuse(
        "no row of {} has anything to learn from: each needs an assistant's answer that is not empty, after another "
        "message",
        source.data);
  schema.holds_conversations = true;
  // So that other programs stop at the end of a turn too.
  const std::optional<TokenId> end = source.text->tokenizer->added_id(ChatFormat(*source.text).end_of_turn());
  std::vector<TokenId>& ends = schema.encoding.text.end_of_text;
  if (end && std::cmp_less(*end, source.text->vocabulary) && std::ranges::count(ends, *end) == 0) ends.push_back(*end);
  schema.storage = fmt::format("{}, of which {:.1f}% are trained", format_count(total[kTokens], "token"),
                               100 * total.counts[kTrainedTokens] / total.counts[kTokens]);
  schema.notes = notes_on(total, context);
  const Summary own = summary_in(parsed.summary);
  return std::make_unique<ConversationDataset>(std::move(schema), std::move(parsed), own);
}

}  // namespace lockstep
