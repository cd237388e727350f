#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "base/encoding.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "chat/prompt.h"
#include "cli/commands.h"
#include "cli/json_result.h"
#include "cli/logits_file.h"
#include "cli/output.h"
#include "runtime/loaded_model.h"

namespace caravan {
namespace {

struct Corpus {
  std::vector<Token> ids;
  std::optional<Token> bos;  // starts every window, if the model expects it
  bool one_sequence = false;
};

struct Scores {
  std::string device;
  int vocabulary = 0;
  int window = 0;
  double perplexity = 0;
  std::optional<ClusterUse> cluster;
};

struct Comparison {
  double reference_perplexity = 0;
  double kl_divergence = 0;
  double top1_agreement = 0;
};

// Gets one position's logits and their log-sum-exp.
using RowVisitor = std::function<void(std::span<const float>, double)>;

Corpus read_ids(const Path& path) {
  constexpr std::string_view kSeparators = " \t\r\n\f\v";
  const std::string text = read_text_file(path, kInputLimit);
  Corpus corpus{.one_sequence = true};
  for (size_t at = text.find_first_not_of(kSeparators); at != std::string::npos;) {
    const std::string_view word = std::string_view(text).substr(at, text.find_first_of(kSeparators, at) - at);
    Token id = 0;
    const auto [stop, error] = std::from_chars(word.data(), word.data() + word.size(), id);
    if (error != std::errc() || stop != word.data() + word.size() || id < 0) {
      fail("{} holds '{}', which is no token id; write whole numbers separated by white space", path.string(),
           printable(word, 40));
    }
    corpus.ids.push_back(id);
    at = text.find_first_not_of(kSeparators, at + word.size());
  }
  return corpus;
}

Corpus read_text(const Path& path, const std::string& model, const std::optional<std::string>& reference) {
  MarkedText text{with_plain_line_ends(read_text_file(path, kInputLimit))};
  if (!text.text.empty()) text.supplied = {{0, text.text.size()}};
  const Tokenizer tokenizer = load_tokenizer(model);
  Corpus corpus{raw_prompt(tokenizer, text).ids};
  if (tokenizer.special().add_bos) corpus.bos = tokenizer.special().bos;
  if (reference && raw_prompt(load_tokenizer(*reference), text).ids != corpus.ids) {
    fail("{} and {} tokenize this text differently, so their logits cannot be compared", model, *reference);
  }
  return corpus;
}

double log_sum_exp(std::span<const float> logits) {
  const float peak = *std::max_element(logits.begin(), logits.end());
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - peak);
  return peak + std::log(sum);
}

// Visits one row for each id and returns the perplexity. A window's last row predicts the next window's first id.
double score(Engine& engine, const Corpus& corpus, int window, const RowVisitor& visit) {
  const std::span<const Token> ids = corpus.ids;
  double surprise = 0;
  size_t position = 0;
  Stopwatch since_progress;
  while (position < ids.size()) {
    bool extra_bos = position > 0 && corpus.bos;
    const auto rest = ids.subspan(extra_bos ? position - 1 : position);
    std::vector<Token> tokens(rest.begin(), rest.begin() + std::min<ptrdiff_t>(std::ssize(rest), window));
    if (extra_bos) tokens.front() = *corpus.bos;

    engine.score(tokens, [&](std::span<const float> logits) {
      if (std::exchange(extra_bos, false)) return;
      const double normalizer = log_sum_exp(logits);
      if (!std::isfinite(normalizer)) {
        fail("the logits at position {} are not finite; the model's weights are probably damaged", position);
      }
      if (++position < ids.size()) surprise += normalizer - logits[ids[position]];
      visit(logits, normalizer);
      if (since_progress.seconds() > 10) {
        log_info("Scored {} of {} tokens.", position, ids.size());
        since_progress = {};
      }
    });
  }
  return std::exp(surprise / static_cast<double>(ids.size() - 1));
}

LoadOptions for_scoring(LoadOptions options, size_t tokens) {
  options.scoring = true;
  options.expected_tokens = static_cast<int>(tokens);
  return options;
}

Scores score_model(const CommonArguments& common, const Corpus& corpus, std::optional<LogitsFile>& file) {
  const int tokens = static_cast<int>(corpus.ids.size());
  LoadedModel model(common.model, for_scoring(common.load, tokens));
  Engine& engine = model.engine();
  Scores scores{model.device(), engine.vocabulary(), std::min(tokens, engine.context())};

  const Token highest = *std::max_element(corpus.ids.begin(), corpus.ids.end());
  if (highest >= scores.vocabulary) fail("id {} is outside the model's {} tokens", highest, scores.vocabulary);
  if (tokens > scores.window) {
    if (corpus.one_sequence) {
      fail("the {} ids are one sequence, and the context holds {}; give fewer or raise --context", tokens,
           scores.window);
    }
    log_info("The text has {} tokens, so it is scored in consecutive windows of {} (--context).", tokens,
             scores.window);
  }
  if (file) file->expect(corpus.ids.size() * scores.vocabulary);
  scores.perplexity = score(engine, corpus, scores.window, [&](std::span<const float> logits, double) {
    if (file) file->write(logits);
  });
  scores.cluster = model.cluster();
  return scores;
}

size_t top_token(std::span<const float> logits) {
  return std::max_element(logits.begin(), logits.end()) - logits.begin();
}

Comparison compare(const std::string& reference_name, LoadOptions options, const Corpus& corpus, const Scores& scores,
                   LogitsFile& file) {
  file.rewind();
  options.workers.clear();
  options.mpi = nullptr;
  options.quantize = "none";
  options.kv = LoadOptions().kv;
  options.wire = LoadOptions().wire;
  LoadedModel reference(reference_name, for_scoring(options, scores.window));
  Engine& engine = reference.engine();
  if (engine.vocabulary() != scores.vocabulary) {
    fail("the models have {} and {} tokens, so their logits cannot be compared", scores.vocabulary,
         engine.vocabulary());
  }
  if (engine.context() < scores.window) {
    fail("{0} holds {1} tokens at once, and the first model scored {2}; add --context {1}", reference_name,
         engine.context(), scores.window);
  }

  std::vector<float> row(scores.vocabulary);
  double divergence = 0;
  double agreements = 0;
  const double perplexity = score(engine, corpus, scores.window, [&](std::span<const float> truth, double normalizer) {
    file.read(row);
    const double shift = log_sum_exp(row) - normalizer;
    for (size_t id = 0; id < row.size(); ++id) {
      divergence += std::exp(truth[id] - normalizer) * (static_cast<double>(truth[id]) - row[id] + shift);
    }
    if (top_token(row) == top_token(truth)) ++agreements;
  });
  const auto rows = static_cast<double>(corpus.ids.size());
  return {perplexity, std::max(0.0, divergence / rows), agreements / rows};
}

void print_scores_as_json(const Corpus& corpus, const Scores& scores, const std::optional<Comparison>& comparison) {
  JsonResult result;
  result.real("perplexity", scores.perplexity);
  result.count("tokens", corpus.ids.size());
  if (comparison) {
    result.real("reference_perplexity", comparison->reference_perplexity);
    result.real("kl_divergence", comparison->kl_divergence);
    result.real("top1_agreement", comparison->top1_agreement);
  }
  result.text("device", scores.device);
  result.cluster(scores.cluster);
  result.print();
}

void print_text(const Corpus& corpus, const Scores& scores, const std::optional<Comparison>& comparison) {
  write_output(fmt::format("perplexity {:.4f} over {} tokens\n", scores.perplexity, corpus.ids.size()));
  if (!comparison) return;
  write_output(fmt::format("reference perplexity {:.4f}\nmean KL divergence {:.6f}\ntop-1 agreement {:.2f}%\n",
                           comparison->reference_perplexity, comparison->kl_divergence,
                           100 * comparison->top1_agreement));
}

}  // namespace

void eval_command(const CommonArguments& common, const EvalArguments& arguments) {
  if (!arguments.text && !arguments.ids) throw UsageError("eval needs --text FILE or --ids FILE");
  const Path& input = arguments.text ? *arguments.text : *arguments.ids;
  std::error_code ignored;
  for (const Path& kept : {input, Path(common.model), Path(arguments.against.value_or(""))}) {
    if (arguments.logits && std::filesystem::equivalent(*arguments.logits, kept, ignored)) {
      throw UsageError(fmt::format("--logits would overwrite {}; name another file", kept.string()));
    }
  }
  std::optional<LogitsFile> file;
  if (arguments.logits || arguments.against) file.emplace(arguments.logits);

  const Corpus corpus = arguments.text ? read_text(input, common.model, arguments.against) : read_ids(input);
  if (corpus.ids.size() < 2) {
    fail("perplexity needs at least 2 tokens, and {} has {}", input.string(), corpus.ids.size());
  }
  const Scores scores = score_model(common, corpus, file);
  std::optional<Comparison> comparison;
  if (arguments.against) comparison = compare(*arguments.against, common.load, corpus, scores, *file);
  if (file) file->publish();
  (common.json ? print_scores_as_json : print_text)(corpus, scores, comparison);
}

}  // namespace caravan
