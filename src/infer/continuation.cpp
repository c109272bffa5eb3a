#include "infer/continuation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/conversion.hpp"
#include "core/error.hpp"
#include "data/chat/chat_format.hpp"

namespace lockstep {
namespace {

/// `uniform` is from 0 to below 1. As in transformers, top-p works on what top-k leaves.
TokenId choose_token(std::span<const float> logits, const SamplingOptions& options, double uniform) {
  if (!all_finite(logits)) throw_error(FailureKind::non_finite, "the model's logits hold NaN or infinity");
  const auto likeliest = std::ranges::max_element(logits);
  if (options.temperature == 0) return static_cast<TokenId>(likeliest - logits.begin());
  std::vector<TokenId> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (const std::size_t kept = std::min(options.top_k.value_or(ids.size()), ids.size());
      kept < ids.size() || options.top_p < 1) {
    std::ranges::partial_sort(ids, ids.begin() + static_cast<std::ptrdiff_t>(kept), {},
                              [&](TokenId id) { return std::pair(-logits[id], id); });
    ids.resize(kept);
  }
  std::vector<double> totals;
  for (double total = 0; const TokenId id : ids)
    totals.push_back(total += std::exp((logits[id] - *likeliest) / options.temperature));
  const double nucleus = *std::ranges::lower_bound(totals, options.top_p * totals.back());
  return ids[std::ranges::upper_bound(totals, uniform * nucleus) - totals.begin()];
}

bool could_become_a_character(const std::string& start) {
  return valid_utf8_bytes(start + "\x80\x80\x80") > start.size() ||
         valid_utf8_bytes(start + "\xbf\xbf\xbf") > start.size();
}

/// Takes the whole characters from the start of `bytes`. What can begin none becomes U+FFFD, as Unicode recommends.
std::string take_characters(std::string& bytes, bool is_last) {
  std::string text;
  while (!bytes.empty()) {
    const std::size_t valid = valid_utf8_bytes(bytes);
    text += bytes.substr(0, valid);
    bytes.erase(0, valid);
    std::size_t length = 0;
    while (length < bytes.size() && could_become_a_character(bytes.substr(0, length + 1))) ++length;
    if (bytes.empty() || (!is_last && length == bytes.size())) break;
    text += "\uFFFD";
    bytes.erase(0, std::max<std::size_t>(length, 1));
  }
  return text;
}

}  // namespace

// A template may put a space before an answer, as Mistral's does, and would add it again in the next turn.
Continuation::Continuation(std::vector<TokenId> prompt, const TextSource& source, const SamplingOptions& options,
                           RandomKey key, const ChatFormat* format)
    : ids_(std::move(prompt)),
      source_(&source),
      options_(&options),
      key_(key),
      end_of_turn_(format != nullptr ? format->end_of_turn() : ""),
      drops_first_space_(format != nullptr && format->has_template()) {}

std::string Continuation::advance(std::span<const float> logits) {
  const std::vector<std::string>& spellings = source_->tokenizer->spellings;
  // A vocabulary may be padded beyond the tokenizer's.
  const TokenId id =
      choose_token(logits.first(std::min(logits.size(), spellings.size())), *options_, key_.uniform(tokens_));
  ids_.push_back(id);
  has_stopped_ = std::ranges::count(source_->encoding.end_of_text, id) > 0 ||
                 (!end_of_turn_.empty() && spellings[id] == end_of_turn_);
  if (!has_stopped_) {
    ++tokens_;
    held_back_ += spellings[id];
  }
  if (std::exchange(drops_first_space_, false) && held_back_.starts_with(' ')) held_back_.erase(0, 1);
  std::string more = release_text();
  text_ += more;
  return more;
}

// The end of a turn may be spelt in several tokens.
std::string Continuation::release_text() {
  if (const std::size_t end = held_back_.find(end_of_turn_); !end_of_turn_.empty() && end != held_back_.npos) {
    held_back_.resize(end);
    has_stopped_ = true;
  }
  std::size_t ready = has_ended() ? held_back_.size() : 0;
  while (!end_of_turn_.starts_with(std::string_view(held_back_).substr(ready))) ++ready;
  const std::string rest = held_back_.substr(ready);
  held_back_.resize(ready);
  std::string text = take_characters(held_back_, has_ended());
  held_back_ += rest;
  return text;
}

}  // namespace lockstep
