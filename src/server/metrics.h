#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "engine/counters.h"

namespace sluice::server {

// Formats a metric for Prometheus. One whose name ends in "_total" is a counter, and any other is a gauge.
std::string metric(std::string_view name, std::uint64_t value, std::string_view help);
std::string resident_metric();

// Joins the metrics of several models, which are given by name, and labels each sample with its model. An
// empty name adds no label.
std::string join_metrics(const std::vector<std::pair<std::string, std::string>>& models);

// Counts HTTP requests by their route and status. This class is thread-safe.
class RequestCounts {
 public:
  void count(std::string_view route, unsigned status);
  std::string exposition() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::pair<std::string, unsigned>, std::uint64_t> requests_;
};

// One model's metrics. This class is thread-safe.
class ModelMetrics {
 public:
  void observe_first_token(double seconds);
  void observe_next_token(double seconds);

  std::string exposition(const Counters& engine) const;

 private:
  static constexpr std::array kBounds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,   0.25, 0.5,
                                         1.0,   2.5,    5.0,   10.0, 30.0,  60.0, 180.0, 600.0};

  struct Histogram {
    std::array<std::uint64_t, kBounds.size() + 1> counts{};
    double sum = 0;

    void observe(double seconds);
    std::string lines(std::string_view name, std::string_view help) const;
  };

  mutable std::mutex mutex_;
  Histogram first_token_;
  Histogram next_token_;
};

}  // namespace sluice::server
