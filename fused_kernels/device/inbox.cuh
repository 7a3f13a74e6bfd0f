// Reads the peers' raw blocks of a round, and sums them.
#ifndef ARX_FUSED_KERNELS_DEVICE_INBOX_CUH
#define ARX_FUSED_KERNELS_DEVICE_INBOX_CUH

#include "fused_kernels/device/round.cuh"

namespace arx {

// A read of host memory takes long, so a thread has kPacks from each of kRanks in flight before it uses one.
constexpr int kPacks = 2;
constexpr int kRanks = 4;

struct Inbox {
  const Round &round;
  arx_exchange exchange;
  uint32_t missing;  // the peers whose blocks are not known to have arrived
  bool is_last;      // the round waits for nothing after these

  // Calls use(rank, i, pack) in rank order, for the peers' packs at `base` + i sweeps. For this rank, and past
  // the block's end, the pack is zeros. A block is read as soon as it has arrived, so all threads make the first
  // call. Returns false if one never will.
  template <int kCount = kPacks, typename Use>
  ARX_DEVICE bool read(int base, Use use) {
    ARX_NO_UNROLL
    for (int lowest = 0; lowest < round.world(); lowest += kRanks) {
      Pack packs[kRanks][kCount] = {};
      ARX_NO_UNROLL
      for (uint32_t left = round.peers() & ((1U << kRanks) - 1) << lowest; left; left &= missing) {
        if (!(left & ~missing) && !await_one_of(left)) return false;
        ARX_UNROLL
        for (int r = 0; r < kRanks; r++) {
          ARX_UNROLL
          for (int i = 0; i < kCount; i++) {
            if ((left & ~missing) >> (lowest + r) & 1 && base + i * kSweep < round.length())
              packs[r][i] = load_slot(round.incoming(exchange, lowest + r) + base + i * kSweep);
          }
        }
      }
      ARX_UNROLL
      for (int r = 0; r < kRanks; r++) {
        ARX_UNROLL
        for (int i = 0; i < kCount; i++) {
          if (lowest + r < round.world()) use(lowest + r, i, packs[r][i]);
        }
      }
    }
    return true;
  }

  ARX_DEVICE bool await_one_of(uint32_t wanted) {
    const uint32_t have = round.await_peers(exchange, wanted, false);
    missing &= ~have;
    if (!missing && is_last) round.invite_next();
    return have != 0;
  }
};

template <arx_dtype kType>
ARX_RARE Pack average(Floats<kType> sum, int world) {
  ARX_UNROLL
  for (float &value : sum.value) value = divide(value, static_cast<float>(world));
  return sum.rounded();
}

// The sum rule. Calls put(offset, pack) with the sum of `own` and the peers' blocks. Returns whether they came.
template <arx_dtype kType, typename Put>
ARX_DEVICE bool sum_blocks(Inbox inbox, Span own, Put put) {
  const Round &round = inbox.round;
  for (int base = first_offset(); inbox.missing || base < round.length(); base += kPacks * kSweep) {
    Floats<kType> sums[kPacks] = {};
    Pack mine[kPacks];
    ARX_UNROLL
    for (int i = 0; i < kPacks; i++) mine[i] = own.load(base + i * kSweep);
    const auto add_term = [&](int rank, int i, Pack pack) {
      if (rank == round.rank()) pack = mine[i];
      sums[i].accumulate(pack);
    };
    if (!inbox.read(base, add_term)) return false;
    ARX_UNROLL
    for (int i = 0; i < kPacks; i++) {
      if (base + i * kSweep >= round.length()) break;
      put(base + i * kSweep,
          round.launch().op == ARX_AVG ? average(sums[i], round.world()) : sums[i].rounded());
    }
  }
  return true;
}

// The same for the one pack at `at`, of blocks that have arrived.
template <arx_dtype kType>
ARX_DEVICE Pack sum_pack(const Round &round, arx_exchange exchange, Span own, int at) {
  Floats<kType> sum = {};
  const Pack mine = own.load(at);
  Inbox{round, exchange, 0, false}.read<1>(
      at, [&](int rank, int /*i*/, Pack pack) { sum.accumulate(rank == round.rank() ? mine : pack); });
  return sum.rounded();
}

}  // namespace arx

#endif
