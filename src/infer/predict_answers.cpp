#include "infer/predict_answers.hpp"

#include <list>

#include "cluster/activity.hpp"
#include "cluster/gather.hpp"
#include "core/atomic_file.hpp"
#include "core/conversion.hpp"
#include "core/error.hpp"
#include "data/chat/chat_format.hpp"
#include "data/source_files.hpp"
#include "data/text/text_reader.hpp"
#include "engine/option_checks.hpp"
#include "infer/continuation.hpp"
#include "infer/decoder.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kAnswersAtOnce = 16;

struct Question {
  std::string row;  ///< As JSON.
  std::vector<TokenId> prompt;
};

// All rows come first, so that a bad one costs no answers.
std::vector<Question> read_questions(Job& job, const LanguageModel& model, const ChatFormat& format,
                                     const ProblemOptions& problem) {
  Engine& engine = model.model().engine();
  const LibraryScope parsing(engine.activity());
  const DataSource source{.data = problem.data, .split = Split::test, .read = problem.read, .text = &model.text()};
  Encoder encoder(*model.text().tokenizer);
  std::vector<Question> questions;
  std::uint64_t too_long = 0;
  TextReader(source, job).read_rows([&](const JsonRow& row) {
    Conversation conversation = read_conversation(row, problem.read, /*needs_answer=*/false);
    conversation.drop_last_answer();
    const Question& question =
        questions.emplace_back(Question{json_line(row.fields), format.encode_prompt(std::move(conversation), encoder)});
    engine.memory().reserve(static_cast<double>(question.row.size() + 2 * question.prompt.size() * sizeof(TokenId)),
                            "the prompts");
    too_long += question.prompt.size() > model.positions() ? 1 : 0;
  });
  if (questions.empty()) refuse("{} has no rows", problem.data);
  if (too_long > 0)
    job.note(fmt::format("warning: of {}, the model sees only the last {}", format_count(too_long, "prompt"),
                         format_count(model.positions(), "token")));
  return questions;
}

/// Generates several answers side by side, and starts the next as soon as one ends.
class Answerer {
 public:
  Answerer(const LanguageModel& model, const ChatFormat& format, const SamplingOptions& options)
      : model_(model), format_(format), options_(options), decoder_(model) {}

  /// `prompts` are pairs of a row's number and its tokens. Each answer is a row's number, its text, its count of
  /// tokens, and whether it was cut off. The text is null if the model gave NaN or infinity.
  SortedJson answer(const SortedJson& prompts) {
    SortedJson answers = SortedJson::array();
    std::list<Active> active;
    for (auto next = prompts.begin(); next != prompts.end() || !active.empty();) {
      for (; next != prompts.end() && has_room_for(active, next->at(1).size()); ++next)
        active.push_back(start(next->at(0), next->at(1)));
      advance(active);
      active.remove_if([&](Active& one) {
        if (!one.text.has_ended() && one.is_finite) return false;
        answers.push_back({one.row, one.is_finite ? SortedJson(one.text.text()) : SortedJson(), one.text.tokens(),
                           one.text.was_cut()});
        spare_caches_.push_back(std::move(one.cache));
        return true;
      });
    }
    return answers;
  }

 private:
  struct Active {
    std::size_t row;
    Continuation text;
    SequenceCache cache;
    bool is_finite = true;
  };

  // A cache that is used again already has the start that prompts share, such as a system message.
  Active start(std::size_t row, std::vector<TokenId> prompt) {
    Active made{row,
                {std::move(prompt), model_.text(), options_, random_key(options_.seed, RandomUse::generation).fork(row),
                 &format_}};
    if (spare_caches_.empty()) return made;
    made.cache = std::move(spare_caches_.back());
    spare_caches_.pop_back();
    if (made.text.ids().size() > model_.positions()) made.cache.tokens.clear();
    made.cache.skipped = 0;
    return made;
  }

  // Each cache may come to hold the longest text so far, and to double once more.
  bool has_room_for(const std::list<Active>& active, std::size_t prompt_tokens) {
    longest_ =
        std::min(std::max(longest_, prompt_tokens + std::min(options_.tokens, model_.positions())), model_.positions());
    const auto bytes = static_cast<double>(2 * longest_ * model_.model().network().cache_floats() * sizeof(float));
    return active.empty() ||
           (active.size() < kAnswersAtOnce && static_cast<double>(active.size() + 1) * bytes < free_bytes_);
  }

  void advance(std::list<Active>& active) {
    std::vector<Decoder::Request> requests;
    for (Active& one : active) requests.push_back({one.text.ids(), &one.cache});
    const std::vector<float> logits = decoder_.logits_after(requests);
    for (std::size_t index = 0; Active& one : active) {
      const std::span own = slice(std::span(logits), part_of({0, logits.size()}, index++, active.size()));
      if (one.text.has_ended()) continue;
      one.is_finite = all_finite(own);
      if (one.is_finite) one.text.advance(own);
    }
  }

  const LanguageModel& model_;
  const ChatFormat& format_;
  const SamplingOptions& options_;
  Decoder decoder_;
  double free_bytes_ = model_.model().engine().backend_memory().left_bytes();
  std::size_t longest_ = 0;
  std::vector<SequenceCache> spare_caches_;
};

/// The prompts of a round that fall to this rank.
SortedJson own_prompts(Job& job, std::span<const Question> questions, Range round) {
  SortedJson by_rank(job.size(), SortedJson::array());
  for (std::size_t row = round.begin; job.rank() == 0 && row < round.end; ++row)
    by_rank[row % job.size()].push_back({row, questions[row].prompt});
  return SortedJson::parse(job.broadcast_text(by_rank.dump(), 0, "sending the prompts"))[job.rank()];
}

}  // namespace

Result predict_answers(Job& job, const PredictOptions& options) {
  check_options(options.sampling);
  if (!options.keep_columns.empty()) refuse("a .jsonl output keeps all fields; leave out --keep-columns");
  if (names_shards(options.problem.data))
    refuse("rank 0 reads the prompts for all ranks; write * in place of {{rank}}");
  const LanguageModel model(job, options.weights, options.base, options.problem, options.compute);
  const ChatFormat format(model.text());
  std::vector<Question> questions;
  std::optional<AtomicFile> file;
  if (job.rank() == 0) {
    questions = read_questions(job, model, format, options.problem);
    file.emplace(options.output);
  }
  const std::size_t rows = broadcast_value(job, questions.size(), 0, "reading the prompts");
  Answerer answerer(model, format, options.sampling);
  std::array<std::uint64_t, 2> totals{};
  auto& [tokens, cut_off] = totals;
  const std::size_t rows_in_round = 4 * kAnswersAtOnce * job.size();
  for (std::size_t first = 0; first < rows; first += rows_in_round) {
    const Range round{first, std::min(first + rows_in_round, rows)};
    std::map<std::size_t, std::string> predictions;
    for (const std::string& theirs :
         job.gather_text(answerer.answer(own_prompts(job, questions, round)).dump(), "gathering the answers")) {
      for (const SortedJson& answer : SortedJson::parse(theirs)) {
        // Rank 0 is the one to fail, so that it takes its unfinished file away.
        if (answer[1].is_null()) {
          throw_error(FailureKind::non_finite, "row {} of {} (counting from 0) gives NaN or infinity", answer[0].dump(),
                      options.problem.data);
        }
        predictions[answer[0]] = answer[1];
        tokens += answer[2].get<std::uint64_t>();
        cut_off += answer[3] == true ? 1 : 0;
      }
    }
    for (const auto& [row, prediction] : predictions) {
      Json fields = Json::parse(questions[row].row);
      fields["prediction"] = prediction;
      file->write(json_line(fields) + '\n');
    }
    if (round.end < rows)
      job.note(fmt::format("answered {} of {}", format_count(round.end), format_count(rows, "row")));
  }
  job.phase("saving the predictions");
  if (file) file->commit(job);
  job.broadcast(std::span(totals), 0, "saving the predictions");
  if (cut_off > 0)
    job.note(fmt::format("warning: --tokens {} cut off {}", options.sampling.tokens, format_count(cut_off, "answer")));
  job.note(fmt::format("saved {} in {}", format_count(rows, "prediction"), options.output));
  return {.ranks = job.size(), .samples = rows, .tokens = tokens};
}

}  // namespace lockstep
