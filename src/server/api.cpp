#include "server/api.h"

#include <algorithm>
#include <chrono>
#include <mutex>

#include "base/encoding.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "chat/dialects/job.h"
#include "model/pooling.h"
#include "server/api_models.h"
#include "server/request_parser.h"

namespace caravan {
namespace {

using dialects::Dialect;
using dialects::Field;
using dialects::Job;
using dialects::JsonText;
using dialects::Problem;
using Turn = std::unique_lock<std::timed_mutex>;

constexpr double kSliceSeconds = 0.05;
constexpr double kKeepAliveSeconds = 3;
constexpr size_t kLargeBodyBytes = size_t{64} << 10;
constexpr size_t kScoreBytes = 230;  // at the peak, while the body is put together
constexpr size_t kTokenBytes = 32;   // likewise, for its id and the copies of its text
constexpr std::string_view kModelPath = "/v1/models/";

Dialect dialect_of(const HttpRequest& request) {
  if (request.path.starts_with("/api/")) return Dialect::ollama;
  const bool is_anthropic = request.path.starts_with("/v1/messages") ||
                            (request.path.starts_with("/v1/models") && request.header("anthropic-version"));
  return is_anthropic ? Dialect::anthropic : Dialect::openai;
}

void send_problem(const HttpRequest& request, HttpResponse& response, const Problem& problem) {
  if (problem.status == 429 || problem.status == 503) {
    response.add_header("Retry-After", "1");
  } else if (problem.status >= 500) {
    response.add_header("x-should-retry", "false");
  }
  response.send(problem.status, kJsonType, error_body(dialect_of(request), problem).text());
}

// Of the exception being handled. ClientGone passes through.
Problem current_problem() {
  try {
    throw;
  } catch (const ClientGone&) {
    throw;
  } catch (const Refusal& refusal) {
    return {refusal.status, refusal.what()};
  } catch (const dialects::BadField& error) {
    return {.status = 400, .message = error.what(), .field = error.path()};
  } catch (const ContextExceeded& error) {
    return {400, error.what(), dialects::Cause::context_exceeded};
  } catch (const UnknownModel& error) {
    return {404, error.what(), dialects::Cause::unknown_model, "model"};
  } catch (const Busy& error) {
    return {429, error.what()};
  } catch (const ClusterFailure& error) {
    return {503, error.what()};
  } catch (const ModelFailure& error) {
    return {500, error.what()};
  } catch (const Error& error) {
    return {400, error.what()};
  } catch (const std::exception& error) {
    log_info("error: a request failed: {}", error.what());
    return {500, fmt::format("the server failed: {}", error.what())};
  }
}

bool needs_grammar(const Job& job) {
  const auto has_tools = [](const dialects::Input& input) {
    const auto* chat = std::get_if<Chat>(&input);
    return chat && chat->tools;
  };
  return job.settings.schema || !job.settings.grammar.empty() || std::ranges::any_of(job.inputs, has_tools);
}

// One request, from its route to its last byte.
class Exchange {
 public:
  Exchange(Host& host, const HttpRequest& request, HttpResponse& response)
      : host_(host), request_(request), response_(response), dialect_(dialect_of(request)) {}

  void answer() {
    try {
      route();
    } catch (const std::exception&) {
      const Problem problem = current_problem();
      if (!response_.is_streaming()) return send_problem(request_, response_, problem);
      if (!job_.writer) return response_.write(error_body(dialect_, problem).text() + '\n');
      job_.writer->abort(problem);
      send_frames();
    }
  }

 private:
  void route() {
    const std::string& path = request_.path;
    if (path == "/v1/chat/completions") return run(dialects::read_openai_chat, "data: [DONE]\n\n");
    if (path == "/v1/completions") return run(dialects::read_openai_completion, "data: [DONE]\n\n");
    if (path == "/v1/embeddings") return run(dialects::read_openai_embeddings);
    if (path == "/v1/responses") return run(dialects::read_openai_response);
    if (path == "/v1/models") return list(list_models);
    if (path.starts_with(kModelPath)) {
      return list([&](const Host& host) { return describe_model(host, path.substr(kModelPath.size())); });
    }
    if (path == "/v1/messages") return run(dialects::read_anthropic_message);
    if (path == "/v1/messages/count_tokens") return consult(dialects::count_tokens);
    if (path == "/tokenize") return consult(dialects::tokenize);
    if (path == "/detokenize") return consult(dialects::detokenize);
    if (path == "/api/chat") return run(dialects::read_ollama_chat);
    if (path == "/api/generate") return run(dialects::read_ollama_generate);
    if (path == "/api/embed") return run(dialects::read_ollama_embed);
    if (path == "/api/embeddings") return run(dialects::read_ollama_embeddings);
    if (path == "/api/version") return list(ollama_version);
    if (path == "/api/tags") return list(ollama_tags);
    if (path == "/api/ps") return list(ollama_ps);
    if (path == "/api/show" || path == "/api/pull") return show_or_pull();
    for (const char* start : {"/api/delete", "/api/copy", "/api/create", "/api/push", "/api/blobs/"}) {
      if (!path.starts_with(start)) continue;
      fail(
          "this server does not make, copy, upload or delete models; use `caravan quantize` and `caravan rm` beside "
          "it");
    }
    const bool is_stored = path.starts_with("/v1/responses/");
    send_error(request_, response_, 404,
               fmt::format("there is nothing at {}; {}", printable(path),
                           is_stored ? "this server stores no responses"
                                     : "OpenAI's clients need a base URL that ends in /v1, and Anthropic's and "
                                       "Ollama's one without"));
  }

  // Answers 405 if not.
  bool has_method(std::string_view method) {
    if (request_.method == method) return true;
    response_.add_header("Allow", method == "GET" ? "GET, HEAD" : method);
    send_error(request_, response_, 405, fmt::format("{} takes {} requests", printable(request_.path), method));
    return false;
  }

  void send(const JsonText& body) { response_.send(200, kJsonType, body.text()); }

  // Parsed, rendered and tokenized, a body takes many times its size, and even a short schema can take megabytes to
  // compile. So large bodies and grammars go through that one at a time.
  Turn wait_for_turn() {
    static std::timed_mutex costly_work;
    Turn turn(costly_work, std::defer_lock);
    const bool is_costly = request_.body.size() > kLargeBodyBytes || needs_grammar(job_);
    while (is_costly && !turn.try_lock_for(std::chrono::milliseconds(50))) response_.check_client();
    return turn;
  }

  // A model may take minutes to load, so others get the turn meanwhile.
  Ticket enter(std::string_view model, Turn& turn) {
    Ticket ticket = host_.enter(model, [&] {
      turn = {};
      response_.check_client();
    });
    if (!turn) turn = wait_for_turn();
    return ticket;
  }

  void list(const std::function<JsonText(const Host&)>& make) {
    if (has_method("GET")) send(make(host_));
  }

  void show_or_pull() {
    if (!has_method("POST")) return;
    const bool pulls = request_.path == "/api/pull";
    const auto [name, streams] = [&] {
      const Turn turn = wait_for_turn();
      const auto tree = dialects::parse_body(request_.body);
      const Field body(*tree);
      const Field model = body["name"].is_blank() || !body["model"].is_blank() ? body["model"] : body["name"];
      return std::pair(pulls ? model.string() : model.string_or(), body["stream"].flag_or(true));
    }();
    pulls ? ollama_pull(host_, name, streams, response_) : send(ollama_show(host_, name));
  }

  // For what needs a model's tokenizer or template, but does not run it.
  void consult(JsonText (*make)(const Field&, const Preparer&)) {
    if (!has_method("POST")) return;
    send([&] {
      Turn turn = wait_for_turn();
      const auto tree = dialects::parse_body(request_.body);
      const Field body(*tree);
      return make(body, enter(body["model"].string_or(), turn).preparer());
    }());
  }

  void run(Job (*read)(const Field&), std::string_view stream_end = {}) {
    if (!has_method("POST")) return;
    Turn turn = wait_for_turn();
    job_ = read(Field(*dialects::parse_body(request_.body)));
    if (job_.inputs.empty() && job_.keep_alive == 0) {
      host_.unload(job_.model);
      job_.writer->open({.model = job_.model}, {});
    } else {
      Ticket ticket = enter(job_.model, turn);
      const bool has_work = start(ticket);
      turn = {};
      send_warnings();
      if (job_.streams) response_.begin_stream(dialect_ == Dialect::ollama ? kJsonLinesType : "text/event-stream");
      if (has_work) follow(ticket);
    }
    turn = {};
    const JsonText body = job_.writer->finish();
    job_.streams ? send_frames(stream_end) : send(body);
  }

  bool start(Ticket& ticket) {
    if (!job_.settings.embeds && !job_.inputs.empty()) check_can_write(ticket.spec());
    if (job_.keep_alive) ticket.keep_alive(*job_.keep_alive);
    response_.hold_memory(job_.writer->vector_bytes(ticket.spec().width), "the embeddings");
    std::vector<PreparedRequest> requests =
        prepare(job_, ticket.preparer(), ticket.context(), [&](const PreparedRequest& made) {
          response_.check_client();
          const auto& constraint = made.generation.constraint;
          hold_constraint(constraint_bytes_.emplace_back(), constraint ? constraint->bytes() : 0);
        });
    job_.writer->open(
        {ticket.model_name(), ticket.preparer().tokenizer(), job_.streams, job_.choices, ticket.load_seconds()},
        requests);
    if (requests.empty()) return false;
    ticket.start(std::move(requests));
    return true;
  }

  void follow(Ticket& ticket) {
    response_.note_under_way();
    while (!ticket.is_done()) {
      if (job_.streams) send_frames();
      for (const Event& event : ticket.wait(kSliceSeconds)) {
        const size_t held = job_.writer->held_scores();
        job_.writer->take(event);
        response_.hold_memory(kTokenBytes + (job_.writer->held_scores() - held) * kScoreBytes, "the answer");
        hold_constraint(constraint_bytes_[event.sequence], event.constraint_bytes);
      }
      response_.check_client();
      if (!job_.streams || since_written_.seconds() < kKeepAliveSeconds) continue;
      job_.writer->keep_alive();
      send_frames(dialect_ == Dialect::openai ? ": keep-alive\n\n" : "");
    }
  }

  void hold_constraint(size_t& held, size_t now) {
    if (now > held) response_.hold_memory(now - std::exchange(held, now), "the grammars");
  }

  void send_warnings() {
    std::string all;
    for (const std::string& warning : job_.warnings) all += (all.empty() ? "" : "; ") + warning;
    if (all.empty()) return;
    log_info("warning: {}: {}", request_.path, all);
    response_.add_header("X-Caravan-Warning", all);
  }

  void send_frames(std::string_view after = {}) {
    std::string bytes;
    for (const auto& [name, value] : job_.writer->take_frames()) {
      if (!name.empty()) bytes += fmt::format("event: {}\n", name);
      bytes += dialect_ == Dialect::ollama ? value.text() + '\n' : fmt::format("data: {}\n\n", value.text());
    }
    bytes += after;
    if (bytes.empty()) return;
    response_.write(bytes);
    since_written_ = {};
  }

  Host& host_;
  const HttpRequest& request_;
  HttpResponse& response_;
  const Dialect dialect_;
  Job job_;
  std::vector<size_t> constraint_bytes_;  // the most that each of its requests has held
  Stopwatch since_written_;
};

}  // namespace

void answer_api(Host& host, const HttpRequest& request, HttpResponse& response) {
  Exchange(host, request, response).answer();
}

void send_error(const HttpRequest& request, HttpResponse& response, int status, std::string_view message) {
  send_problem(request, response, {status, std::string(message)});
}

}  // namespace caravan
