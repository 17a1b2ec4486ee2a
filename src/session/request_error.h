#pragma once

#include "base/error.h"
#include "base/log.h"
#include "session/request_memory.h"

namespace sluice::session {

// The machine or the model's files have failed. The message may name those files.
class SystemFailure : public Error {
 public:
  using Error::Error;
};

// Why a request gets no answer. Any other Error counts as the request's fault, with status 400.
class RequestError : public Error {
 public:
  static constexpr std::string_view kTooLong = "context_length_exceeded";

  // `code` is an error code as OpenAI's clients know them. Unlike the message, it may
  // be logged.
  RequestError(unsigned status, std::string_view code, const std::string& message)
      : Error(message), status_(status), code_(code) {}

  static RequestError overloaded(const std::string& message) { return {503, "server_overloaded", message}; }
  // Returns an internal server error. The cause goes only to the log, since it may name the server's files.
  static RequestError internal_error(std::string_view cause) {
    warn(cause);
    return {500, "server_error", "the server has failed; its log says why"};
  }
  // Converts the exception that is being handled to a RequestError.
  static RequestError current() {
    try {
      throw;
    } catch (const RequestError& error) {
      return error;
    } catch (const SystemFailure& failure) {
      return internal_error(failure.what());
    } catch (const OutOfRequestMemory& error) {
      return error.fits_alone() ? overloaded(error.what())
                                : RequestError(413, "request_too_large", error.what());
    } catch (const Error& error) {
      return {400, "invalid_request", error.what()};
    } catch (const std::exception& error) {
      return internal_error(error.what());
    }
  }

  unsigned status() const { return status_; }
  std::string_view code() const { return code_; }

 private:
  unsigned status_;
  std::string code_;
};

}  // namespace sluice::session
