#include "hub/environment.h"

#include <map>

#include "hub/names.h"
#include "support/support.h"

namespace sluice::test {
namespace {

hub::Environment with(const std::map<std::string, std::string>& variables) {
  return hub::Environment::read([&](const char* name) {
    const auto found = variables.find(name);
    return found == variables.end() ? nullptr : found->second.c_str();
  });
}

TEST(HubEnvironment, EachCacheVariableOverridesTheLast) {
  std::map<std::string, std::string> variables;
  EXPECT_TRUE(fails_with([&] { with(variables); }, {"HF_HOME"}));
  const auto cache_after = [&](const char* name, const char* value) {
    variables[name] = value;
    return with(variables).cache;
  };
  EXPECT_EQ(cache_after("HOME", "/me"), "/me/.cache/huggingface/hub");
  EXPECT_EQ(cache_after("XDG_CACHE_HOME", "/xdg"), "/xdg/huggingface/hub");
  EXPECT_EQ(cache_after("HF_HOME", "~/hf"), "/me/hf/hub");
  EXPECT_EQ(cache_after("HUGGINGFACE_HUB_CACHE", "/old"), "/old");
  EXPECT_EQ(cache_after("HF_HUB_CACHE", "/new"), "/new");
  EXPECT_EQ(cache_after("HF_HUB_CACHE", ""), "/old");
}

TEST(HubEnvironment, EachTokenSourceOverridesTheLast) {
  const TempDir home;
  std::map<std::string, std::string> variables;
  const auto token_after = [&](const char* name, const std::string& value) {
    variables[name] = value;
    return with(variables).token;
  };
  EXPECT_EQ(token_after("HF_HOME", home.path()), "");
  home.write("token", " saved\n");
  EXPECT_EQ(with(variables).token, "saved");
  EXPECT_EQ(token_after("HF_TOKEN_PATH", home.write("other", "moved\r\n")), "moved");
  EXPECT_EQ(token_after("HUGGING_FACE_HUB_TOKEN", "old"), "old");
  EXPECT_EQ(token_after("HF_TOKEN", "new\n"), "new");
  EXPECT_EQ(token_after("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"), "");
}

TEST(HubEnvironment, ReadsNetworkSettings) {
  const TempDir home;
  const auto one = [&](const char* name, const char* value) {
    return with({{"HOME", home.path()}, {name, value}});
  };
  EXPECT_EQ(one("HF_ENDPOINT", "http://mirror/hf//").endpoint, "http://mirror/hf");
  EXPECT_EQ(one("CURL_CA_BUNDLE", "/a.pem").ca_bundle, "/a.pem");
  EXPECT_EQ(one("SSL_CERT_FILE", "/b.pem").ca_bundle, "/b.pem");
  for (const char* yes : {"1", "ON", "Yes", "true"}) EXPECT_TRUE(one("HF_HUB_OFFLINE", yes).offline) << yes;
  EXPECT_TRUE(one("TRANSFORMERS_OFFLINE", "1").offline);
  EXPECT_FALSE(one("HF_HUB_OFFLINE", "0").offline);
  EXPECT_EQ(one("HF_HUB_DOWNLOAD_TIMEOUT", "300").download_timeout.count(), 300);
  EXPECT_EQ(one("HF_HUB_ETAG_TIMEOUT", "1500000000").metadata_timeout.count(), 86400);
  for (const char* bad : {"soon", "-1", "0", "nan"}) {
    EXPECT_EQ(one("HF_HUB_ETAG_TIMEOUT", bad).metadata_timeout.count(), 10) << bad;
  }
}

TEST(HubNames, TellsModelNamesFromOtherText) {
  for (const char* name : {"a/b", "Qwen/Qwen3.5-4B", "a_b/c-GGUF:UD-Q4_K_XL", "a/b:big/model.gguf"}) {
    EXPECT_TRUE(hub::parse_model_name(name).has_value()) << name;
  }
  for (const char* name : {"", "gpt2", "/b", "a/", "./b", "../b", "a/..", "a/b/c", "a--b/c", "a/b..c",
                           "a/b c", "a/b?x", "a/b:", "a/b:c:d", "a/b:\n", "https://host/a"}) {
    EXPECT_FALSE(hub::parse_model_name(name).has_value()) << name;
  }
}

}  // namespace
}  // namespace sluice::test
