#include <gmock/gmock.h>

#include "base/network.h"
#include "cluster/key.h"
#include "cluster/rank.h"
#include "engine/sampler.h"
#include "model/executor.h"
#include "support/tiny_model.h"

namespace caravan {
namespace {

using testing::random_floats;

std::vector<float> through(Wire wire, std::span<const float> values) {
  Bytes bytes(wire_bytes(wire, values.size()));
  to_wire(wire, values, bytes.data());
  std::vector<float> result(values.size(), NAN);
  from_wire(wire, bytes.data(), result, false);
  return result;
}

TEST(Wire, EightBitsAreWithinHalfAStepAtAnyMagnitude) {
  std::mt19937 random(1);
  for (const float deviation : {1e-20F, 1e-6F, 1.0F, 1e8F, 1e30F}) {
    for (const size_t count : {1, 31, 32, 77}) {
      const std::vector<float> values = random_floats(random, count, deviation);
      const float largest = std::abs(std::ranges::max(values, {}, [](float value) { return std::abs(value); }));
      EXPECT_LE(testing::largest_difference(through(Wire::q8_0, values), values), largest / 127 * 0.505F);
      EXPECT_EQ(through(Wire::f32, values), values);
    }
  }
}

TEST(Wire, ZerosStayZerosAndWhatIsNotFiniteStaysSo) {
  std::vector<float> values(32);
  EXPECT_EQ(through(Wire::q8_0, values), values);
  for (const float broken : {NAN, INFINITY}) {
    values[7] = broken;
    EXPECT_FALSE(std::isfinite(through(Wire::q8_0, values)[7]));
  }
}

TEST(Messages, AnAssignmentArrivesWholeAndNoPartOfOneIsAccepted) {
  ModelSpec spec = testing::tiny_spec({0, 9});
  spec.ropes[0].yarn = Yarn{4, 2, false};
  const Bytes bytes = packed(Assignment{spec,
                                        Slice::whole(spec),
                                        KvType::q8_0,
                                        {9, 8, 7, {6, 5}, 2},
                                        {Split::tensor, {{3, "a:1"}}},
                                        1,
                                        {WeightType::q4_k},
                                        {random_digest()}});
  EXPECT_EQ(packed(Unpacker(bytes).next<Assignment>()), bytes);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THROW(Unpacker(std::span(bytes).first(size)).next<Assignment>(), Error) << size;
  }
  EXPECT_THROW(Unpacker(packed(UINT64_MAX)).next<std::vector<float>>(), Error);
}

TEST(Candidates, GiveTheSameTokenAsWholeRowsForAnySampler) {
  std::mt19937 random(1);
  for (uint64_t seed = 0; seed < 60; ++seed) {
    std::vector<float> whole(40'000);
    for (float& logit : whole)
      logit = std::round(std::normal_distribution<float>(0, 2)(random) * 8) / 8;  // so that there are ties
    std::vector<Token> history;
    for (Token token = 0; token < std::ssize(whole); ++token) {
      if (whole[token] > 6.5F) history.push_back(token);
    }
    const Sampling sampling{.temperature = seed % 4 == 0 ? 0.0F : 1.5F,
                            .top_k = static_cast<int>(1 + random() % 50),
                            .presence_penalty = seed % 2 == 0 ? 0.0F : 3.0F,
                            .seed = seed};
    std::vector<float> sparse(whole.size(), kLeftOut);
    size_t sent = 0;
    for (const Range part : {Range{0, 23'000}, Range{23'000, 40'000}}) {
      const RowReadout row =
          candidates_of(std::span(whole).subspan(part.begin, part.size()), part.begin, candidates_needed(sampling));
      for (size_t index = 0; index < row.tokens.size(); ++index) sparse[row.tokens[index]] = row.logits[index];
      sent += row.logits.size();
    }
    EXPECT_LT(sent, 600);
    EXPECT_EQ(sample(sparse, history, sampling), sample(whole, history, sampling)) << seed;
  }
  EXPECT_EQ(candidates_needed({.top_k = 0}), 0);
  EXPECT_EQ(candidates_needed({.presence_penalty = -1}), 0);
}

TEST(Key, AnyOneWrongCharacterIsNoticed) {
  const std::string key = ClusterKey::generate().text();
  EXPECT_EQ(ClusterKey::parse(" " + key + "\r\n", "it").text(), key);
  for (size_t index = 0; index < key.size(); ++index) {
    std::string slip = key;
    slip[index] = slip[index] == '0' ? '1' : '0';
    EXPECT_THROW(ClusterKey::parse(slip, "it"), Error);
  }
}

TEST(Address, TakesTheUsualSpellings) {
  EXPECT_EQ(Address::parse("pi.local", 7).text(), "pi.local:7");
  EXPECT_EQ(Address::parse("10.0.0.2:99", 7).text(), "10.0.0.2:99");
  EXPECT_EQ(Address::parse("fe80::1", 7).text(), "[fe80::1]:7");
  EXPECT_EQ(Address::parse("[::1]:99", 7).text(), "[::1]:99");
  for (const char* wrong : {"", ":80", "a:", "a:0", "a:65536", "a:8x", "http://a"})
    EXPECT_THROW(Address::parse(wrong, 7), Error) << wrong;
}

}  // namespace
}  // namespace caravan
