#include "train/starting_point.hpp"

#include <set>

#include "cluster/gather.hpp"
#include "core/conversion.hpp"
#include "core/error.hpp"
#include "engine/chat_setup.hpp"
#include "train/settings.hpp"
#include "train/starting_weights.hpp"

namespace lockstep {
namespace {

LoraConfig with_options(LoraConfig config, const LoraOptions& given) {
  config.rank = given.rank.value_or(config.rank);
  config.alpha = given.alpha.value_or(config.alpha);
  config.dropout = given.dropout.value_or(config.dropout);
  if (!given.targets.empty()) config.targets = given.targets;
  if (config.targets.size() == 1 && lower_case(config.targets.front()) == "all-linear") config.targets.clear();
  return config;
}

// Weights that do not stop at their template's end of turn are a base model's, as Qwen's come with a template. Their
// rows for its tokens have never been trained, and an adapter on the other layers cannot make up for that.
std::vector<TokenId> tokens_to_train(const ModelDescription& model, const TextSetup& text) {
  std::set<TokenId> ids(text.new_tokens.begin(), text.new_tokens.end());
  if (model.encoding.text.end_of_text != text.source.encoding.end_of_text)
    std::ranges::copy(added_tokens_in_template(text.source), std::inserter(ids, ids.end()));
  return {ids.begin(), ids.end()};
}

void require_no_new_tokens(const LoraConfig& adapter, const TextSetup& text) {
  for (const TokenId id : text.new_tokens) {
    if (std::ranges::binary_search(adapter.trainable_tokens, id)) continue;
    refuse("the token '{}' is new, and an adapter that exists cannot gain one; merge it first with lockstep export",
           text.source.tokenizer->spellings[id]);
  }
}

// An adapter's rows start as those that they replace.
void copy_rows_of_new_tokens(Model& model) {
  const Network& network = model.network();
  if (network.token_adapters().empty()) return;
  for (const TokenAdapter& adapter : network.token_adapters()) {
    model.fetch(network.parameters()[adapter.table]);
    const ConstMatrix table = model.parameters().values(adapter.table);
    std::vector<float> rows;
    for (const std::size_t id : model.description().adapter.value().lora.trainable_tokens) {
      const std::span<const std::byte> stored(reinterpret_cast<const std::byte*>(table.part({id, id + 1}).data),
                                              bytes_of(table.storage, table.columns));
      model.engine().read_bytes(stored, [&](std::span<const std::byte> piece) {
        const std::size_t count = piece.size() / bytes_of(table.storage);
        rows.resize(rows.size() + count);
        widen(table.storage, piece.data(), std::span(rows).last(count));
      });
    }
    model.write(network.parameters()[adapter.rows], std::move(rows));
  }
  model.publish();
}

}  // namespace

// A resumed run only checks that --init is the one that it began with. A restart is sure to have the same.
StartingPoint::StartingPoint(Job& job, const TrainOptions& options, CheckpointManager& checkpoints)
    : job_(job), options_(options), checkpoints_(checkpoints), checkpoint_(checkpoints.checkpoint()) {
  if (checkpoint_ != nullptr && checkpoint_->model().adapter) {
    open_base(*checkpoint_->model().adapter);
  } else if (checkpoint_ != nullptr && options.lora.rank) {
    refuse("the run in {} has no adapter, so it cannot continue with --lora; give it as --init, with another --out",
           checkpoints.source());
  } else if (options.init.empty()) {
    if (options.lora.rank) refuse("--lora needs --init, the model that it adapts");
    if (!options.base.empty())
      refuse("--base is for an adapter, as --init or in the checkpoint of --out; leave it out");
    if (options.new_head && checkpoint_ == nullptr) refuse("--new-head needs --init, whose last layer it replaces");
  } else if (checkpoint_ == nullptr || exists_on_rank_0(Attempt::of_this_process().number == 0 ? options.init : "")) {
    weights_.emplace(job, options.init, options.base, !options.dry_run);
  }
}

bool StartingPoint::exists_on_rank_0(const std::string& path) const {
  job_.phase("looking for " + options_.init);
  std::error_code missing;
  return broadcast_value(job_, job_.rank() == 0 && std::filesystem::exists(path, missing), 0, "looking for --init");
}

// An adapter's checkpoint lacks the base, which is --base, or else comes with --init, or else is where it was.
void StartingPoint::open_base(const AdapterDescription& adapter) {
  std::string path = options_.base;
  if (path.empty() && !options_.init.empty() && exists_on_rank_0(options_.init)) path = options_.init;
  if (path.empty() && job_.rank() == 0) require_base_at(adapter.base_path, checkpoints_.source());
  weights_.emplace(job_, path.empty() ? adapter.base_path : path, "", !options_.dry_run);
}

bool StartingPoint::begins_fine_tuning() const {
  return weights_ && checkpoint_ == nullptr && weights_->model().is_transformer(options_.problem);
}

bool StartingPoint::has_adapter() const {
  return options_.lora.rank || (weights_ && weights_->model().has_adapter()) ||
         (checkpoint_ != nullptr && checkpoint_->model().adapter);
}

// A checkpoint stands in for --init, and its folder for --tokenizer. Other models are worked out from the data again.
ModelOutline StartingPoint::outline() {
  if (checkpoint_ != nullptr && (checkpoint_->settings().contains(kInitSetting) || checkpoint_->model().adapter ||
                                 checkpoint_->model().is_language_model())) {
    return resumed_
        .emplace(job_, checkpoint_->model(), ModelPlace{checkpoint_->name(), checkpoints_.found().value().sender})
        .outline_to_resume(options_.problem);
  }
  if (!weights_) return outline_of(job_, options_.problem);
  // A new adapter can have rows for new tokens, where the options bring some.
  const ReadOptions& read = options_.problem.read;
  const bool brings_tokens = !read.tokenizer.empty() || !read.special_tokens.empty() || !read.chat_template.empty();
  const bool may_grow = !has_adapter() || (brings_tokens && !weights_->model().has_adapter());
  return weights_->outline_to_train(options_.problem, options_.new_head, may_grow);
}

std::optional<AdapterDescription> StartingPoint::adapter_for(const ModelDescription& model,
                                                             const ModelOutline& outline) const {
  const LoraOptions& given = options_.lora;
  if (!has_adapter()) {
    if (given.alpha || given.dropout || !given.targets.empty())
      refuse("--lora-alpha, --lora-dropout and --lora-targets need --lora, as in --lora 16");
    return {};
  }
  const SavedWeights& weights = weights_.value();
  if (!outline.spec || (!outline.spec->transformer && outline.spec->custom.empty()))
    refuse("--lora is for transformers and a program's own models; to train part of another, see --freeze");
  if (!options_.freeze.empty())
    refuse("an adapter's base is all frozen, so leave out --freeze; --lora-targets chooses what learns");
  const std::optional<AdapterDescription> saved = outline.adapter();
  if (!saved) {
    const LoraConfig defaults{
        .alpha = 2 * static_cast<double>(given.rank.value_or(1)),
        .trainable_tokens = outline.text ? tokens_to_train(model, *outline.text) : std::vector<TokenId>(),
        .trains_head = !outline.text};
    if (defaults.trainable_tokens.size() > kMaxTrainableTokens) {
      refuse("the tokenizer has {} that the model lacks, and an adapter can learn up to {}; leave out --lora",
             format_count(defaults.trainable_tokens.size(), "token"), format_count(kMaxTrainableTokens));
    }
    require_unchanged_base(model, defaults, weights);
    weights.require_lasting_base();
    return AdapterDescription{with_options(defaults, given), weights.model_path()};
  }
  LoraConfig own = saved->lora;
  own.trains_head = own.trains_head || (options_.new_head && !outline.text);
  if (outline.text) require_no_new_tokens(own, *outline.text);
  require_unchanged_base(model, own, weights);
  const LoraConfig config = with_options(own, given);
  if (config.rank != own.rank || config.alpha != own.alpha) {
    refuse(
        "the adapter in {} has the rank {} and the alpha {}, which cannot change; leave out --lora and --lora-alpha. "
        "For a new adapter on top of it, merge it first with lockstep export",
        checkpoint_ != nullptr ? checkpoints_.source() : options_.init, own.rank, own.alpha);
  }
  return AdapterDescription{config, weights.model_path(), saved->base_hash};
}

// PEFT's folder has only the adapter, so any change to the base would be lost there.
void StartingPoint::require_unchanged_base(const ModelDescription& model, const LoraConfig& lora,
                                           const SavedWeights& weights) const {
  const std::optional<ModelDescription>& base = weights.model().description();
  if (!base) return;
  if (!options_.problem.model.empty() && checkpoint_ == nullptr && parse_transformer(base->layers)) {
    const std::string changed =
        parse_transformer(model.layers)
            .value()
            .difference_from(parse_transformer(with_rows_for_tokens(base->layers, lora)).value());
    if (!changed.empty())
      refuse("--model gives {}, and an adapter cannot change that setting of its base; leave it out", changed);
  }
  require_same_settings(model.layers, lora, base->layers, weights.model_path());
}

StoredTypes StartingPoint::stored_types() const {
  if (checkpoint_ != nullptr && !has_adapter()) return checkpoint_->stored_types();
  return weights_ ? weights_->stored_types() : StoredTypes();
}

// A checkpoint has an adapter's head, which may be for other classes than the base's.
std::string StartingPoint::head_to_skip(const Model& model) const {
  if (!options_.new_head && (checkpoint_ == nullptr || model.network().adapter_head().empty())) return "";
  return head_of(model.description(), options_.problem.extensions, job_);
}

std::string StartingPoint::recorded_init() const {
  return checkpoint_ == nullptr ? "" : setting_in(*checkpoint_, kInitSetting);
}

std::string StartingPoint::require_fit(Model& model) const {
  if (weights_) weights_->require_fit(model, head_to_skip(model));
  return recorded_init();
}

std::string StartingPoint::give_to(Model& model, const Samples& samples) {
  const std::string recorded = recorded_init();
  if (!weights_) {
    if (checkpoint_ != nullptr) return recorded;
    draw_starting_weights(model, samples, options_);
    model.publish();
    return "";
  }
  const bool has_only_the_base = has_adapter() && !weights_->model().has_adapter();
  const std::string new_head = head_to_skip(model);
  if (has_only_the_base) draw_starting_weights(model, samples, options_, kAdapterPrefix);
  if (options_.new_head)
    draw_starting_weights(model, samples, options_, std::string(has_adapter() ? kAdapterPrefix : "") + new_head);
  weights_->give_to(model, new_head);
  weights_.reset();
  if (has_only_the_base) copy_rows_of_new_tokens(model);
  // A resumed adapter's base has been checked by its own hash.
  return has_only_the_base && checkpoint_ != nullptr ? recorded : format_hash(model.verify_weights());
}

}  // namespace lockstep
