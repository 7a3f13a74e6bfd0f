// The smallest calls, whose data is its own flag.
#include <cstring>

#include "fused_kernels/schedule/geometry.h"
#include "tests/collectives/harness.h"

namespace {

// On links that measure as slow, the largest of these calls would otherwise be coded, or take two shots.
const Settings kFlagless = {{"ARX_ONE_SHOT_KB", "8"}, {"ARX_CODING", "off"}};

// Each slot is used again and again, with other data and another length, so a word that is left over shows.
TEST(Flagless, SlotsHoldNothingOfEarlierCalls) {
  const Group group(kFlagless);
  data::Random random(1);
  std::vector<Call> calls;
  for (size_t i = 0; i < (thorough() ? 40 : 4) * size_t{ARX_SLOTS}; i++) {
    const Kind kind = i % 5 == 3 ? Kind::kAllGather : i % 5 == 4 ? Kind::kBroadcast : Kind::kAllReduce;
    const arx_dtype dtype = kDtypes[i % 3];
    const size_t bytes = ARX_FLAGLESS_CHUNK - (i % 2 ? 0 : random.below(ARX_FLAGLESS_CHUNK - 4));
    const size_t element = kind == Kind::kAllReduce ? reference::element_bytes(dtype) : 1;
    calls.emplace_back(group, Shape{kind, bytes / element, dtype, ARX_SUM, i % 7 == 0}, i);
  }
  for (const Call &call : calls) call.queue();
  for (const Call &call : calls) call.check();
}

// Words that look empty, or nearly so, -0, and NaNs with payloads. Rank `odd` alone has empty words.
Bytes awkward_words(int rank, int odd, size_t count) {
  const uint32_t words[] = {ARX_EMPTY,  ARX_EMPTY ^ 1, ARX_EMPTY << 16, ARX_EMPTY >> 16, 0x80008000,
                            0x80000000, 0xffffffff,    0x7fc17fc1,      0x3f803f80};
  data::Random random(rank);
  Bytes bytes(4 * count);
  for (size_t i = 0; i < count; i++) {
    const uint32_t *word = rank == odd && i % 5 == 0 ? words : &words[1 + random.below(std::size(words) - 1)];
    std::memcpy(&bytes[4 * i], word, 4);
  }
  return bytes;
}

TEST(Flagless, DataThatLooksEmptyKeepsItsBits) {
  const Group group(kFlagless);
  for (const size_t words : {1, 300, ARX_FLAGLESS_CHUNK / 4}) {
    const int odd = static_cast<int>(words % job::size());
    std::vector<Bytes> ranks;
    Bytes all;
    for (int rank = 0; rank < job::size(); rank++) {
      ranks.push_back(awkward_words(rank, odd, words));
      all.insert(all.end(), ranks[rank].begin(), ranks[rank].end());
    }
    const size_t bytes = 4 * words;
    const Buffer in(ranks[job::box()]), out(bytes), gathered(all.size());
    for (const arx_dtype dtype : kDtypes) {
      const size_t count = bytes / reference::element_bytes(dtype);
      EXPECT_OK(arx_all_reduce(group.comm, in.get(), out.get(), count, dtype, ARX_SUM, backend::stream()));
      expect_bytes(out.read(), reference::sum(ranks, dtype, ARX_SUM), "the sum");
    }
    EXPECT_OK(arx_all_gather(group.comm, in.get(), gathered.get(), bytes, backend::stream()));
    expect_bytes(gathered.read(), all, "the all-gather");
    EXPECT_OK(arx_broadcast(group.comm, in.get(), out.get(), bytes, odd, backend::stream()));
    expect_bytes(out.read(), ranks[odd], "the broadcast");
  }
}

}  // namespace
