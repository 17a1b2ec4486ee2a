// The block layouts of ggml's types. Each is a struct that gives its Scheme and takes one block apart.
// Those that can be written also put one together, in zeroed bytes.
#include "checkpoint/gguf_types.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/numeric.h"

namespace sluice {
namespace {

using Byte = std::uint8_t;
using Bytes = const Byte* __restrict;

struct Block {
  std::array<Byte, 256> codes;
  std::array<std::int8_t, 16> sub_scales;
  std::array<std::int8_t, 16> sub_offsets;
  std::uint16_t scale;
  std::uint16_t offset;
};

constexpr Scheme scheme_of(std::size_t bits, Levels levels, bool has_offset, std::size_t sub_block = 0) {
  return {bits, Scalar::kF16, levels, has_offset, sub_block == 0 ? 32U : 256U, sub_block};
}

std::uint16_t half(Bytes at) { return load_unaligned<std::uint16_t>(at); }
void put_half(std::uint16_t bits, Byte* at) { std::memcpy(at, &bits, sizeof(bits)); }
// K-quants subtract their minimum, and a Scheme adds its offset.
std::uint16_t negated_half(Bytes at) { return half(at) ^ 0x8000U; }

// kCount bytes hold that many codes in their low nibbles and the next as many in their high ones.
template <std::size_t kCount>
void nibbles(Bytes in, Byte* __restrict codes) {
#pragma omp simd
  for (std::size_t i = 0; i < kCount; ++i) {
    codes[i] = in[i] & 15;
    codes[kCount + i] = in[i] >> 4;
  }
}

template <std::size_t kCount>
void put_nibbles(Bytes codes, Byte* __restrict out) {
  for (std::size_t i = 0; i < kCount; ++i)
    out[i] = static_cast<Byte>((codes[i] & 15) | codes[kCount + i] << 4);
}

// Adds 256 fields of kWidth bits to the codes, at bit kAt. Each run of 32 bytes holds several runs
// of 32 fields, the first in the lowest bits.
template <std::size_t kWidth, std::size_t kAt>
void add_fields(Bytes in, Byte* __restrict codes) {
  constexpr std::size_t kPerByte = 8 / kWidth;
#pragma GCC unroll 8
  for (std::size_t run = 0; run < 8; ++run) {
    for (std::size_t i = 0; i < 32; ++i) {
      const auto field = static_cast<Byte>(in[run / kPerByte * 32 + i] >> (run % kPerByte * kWidth));
      codes[run * 32 + i] |= static_cast<Byte>((field & ((1U << kWidth) - 1)) << kAt);
    }
  }
}

template <std::size_t kWidth, std::size_t kAt>
void put_fields(Bytes codes, Byte* __restrict out) {
  constexpr std::size_t kPerByte = 8 / kWidth;
  for (std::size_t run = 0; run < 8; ++run) {
    for (std::size_t i = 0; i < 32; ++i) {
      out[run / kPerByte * 32 + i] |=
          static_cast<Byte>(codes[run * 32 + i] >> kAt << (run % kPerByte * kWidth));
    }
  }
}

void add_fifth_bits(Bytes in, Byte* __restrict codes) {
  for (std::size_t i = 0; i < 4; ++i) {
    const auto word = load_unaligned<std::uint64_t>(codes + 8 * i) | spread_to_bytes<1>(in[i]) << 4;
    std::memcpy(codes + 8 * i, &word, sizeof(word));
  }
}

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL: scale, offset if any, fifth bits if any, nibbles.
template <std::size_t kBits, Levels kLevels>
struct SmallBlock {
  static constexpr Scheme kScheme = scheme_of(kBits, kLevels, kLevels == Levels::kUnsigned);
  static constexpr std::size_t kHeader = kScheme.has_offset ? 4 : 2;
  static constexpr std::size_t kBytes = kHeader + 4 * kBits;

  static void unpack(Bytes in, Block& out) {
    out.scale = half(in);
    out.offset = half(in + 2);
    nibbles<16>(in + kBytes - 16, out.codes.data());
    if constexpr (kBits == 5) add_fifth_bits(in + kHeader, out.codes.data());
  }

  static void pack(const Block& in, Byte* out) {
    put_half(in.scale, out);
    if constexpr (kScheme.has_offset) put_half(in.offset, out + 2);
    put_nibbles<16>(in.codes.data(), out + kBytes - 16);
    for (std::size_t i = 0; kBits == 5 && i < 32; ++i)
      out[kHeader + i / 8] |= static_cast<Byte>(in.codes[i] >> 4 << i % 8);
  }
};

struct Q8Block {
  static constexpr Scheme kScheme = scheme_of(8, Levels::kCentred, false);
  static constexpr std::size_t kBytes = 34;

  static void unpack(Bytes in, Block& out) {
    out.scale = half(in);
    for (std::size_t i = 0; i < 32; ++i) out.codes[i] = in[2 + i] ^ 0x80;
  }

  static void pack(const Block& in, Byte* out) {
    put_half(in.scale, out);
    for (std::size_t i = 0; i < 32; ++i) out[2 + i] = in.codes[i] ^ 0x80;
  }
};

struct Mxfp4Block {
  static constexpr Scheme kScheme = kMxfp4;
  static constexpr std::size_t kBytes = 17;

  static void unpack(Bytes in, Block& out) {
    out.scale = in[0];
    nibbles<16>(in + 1, out.codes.data());
  }

  static void pack(const Block& in, Byte* out) {
    out[0] = static_cast<Byte>(in.scale);
    put_nibbles<16>(in.codes.data(), out + 1);
  }
};

struct Q2KBlock {
  static constexpr Scheme kScheme = scheme_of(2, Levels::kUnsigned, true, 16);
  static constexpr std::size_t kBytes = 84;

  static void unpack(Bytes in, Block& out) {
    out.scale = half(in + 80);
    out.offset = negated_half(in + 82);
    for (std::size_t j = 0; j < 16; ++j) {
      out.sub_scales[j] = static_cast<std::int8_t>(in[j] & 15);
      out.sub_offsets[j] = static_cast<std::int8_t>(in[j] >> 4);
    }
    out.codes.fill(0);
    add_fields<2, 0>(in + 16, out.codes.data());
  }
};

struct Q3KBlock {
  static constexpr Scheme kScheme = scheme_of(3, Levels::kCentred, false, 16);
  static constexpr std::size_t kBytes = 110;

  static void unpack(Bytes in, Block& out) {
    out.scale = half(in + 108);
    for (std::size_t j = 0; j < 16; ++j) {
      const int low = (in[96 + j % 8] >> (j / 8 * 4)) & 15;
      const int high = (in[104 + j % 4] >> (j / 4 * 2)) & 3;
      out.sub_scales[j] = static_cast<std::int8_t>(low + 16 * high - 32);
    }
    out.codes.fill(0);
    add_fields<2, 0>(in + 32, out.codes.data());
    add_fields<1, 2>(in, out.codes.data());
  }
};

// Q4_K and Q5_K.
template <std::size_t kBits>
struct AffineKBlock {
  static constexpr Scheme kScheme = scheme_of(kBits, Levels::kUnsigned, true, 32);
  static constexpr std::size_t kBytes = 16 + 32 * kBits;

  static void unpack(Bytes in, Block& out) {
    out.scale = half(in);
    out.offset = negated_half(in + 2);
    // Four values of six bits, and then four whose top bits lie above those.
    const auto widened = [](std::uint64_t first, std::uint64_t nibbles) {
      return std::bit_cast<std::array<std::int8_t, 8>>(
          (first & 0x3F3F3F3F) | ((nibbles & 0x0F0F0F0F) | (first >> 2 & 0x30303030)) << 32);
    };
    const auto word = [&](std::size_t at) { return load_unaligned<std::uint32_t>(in + at); };
    std::ranges::copy(widened(word(4), word(12)), out.sub_scales.begin());
    std::ranges::copy(widened(word(8), word(12) >> 4), out.sub_offsets.begin());
    for (std::size_t j = 0; j < 4; ++j) nibbles<32>(in + kBytes - 128 + 32 * j, &out.codes[64 * j]);
    if constexpr (kBits == 5) add_fields<1, 4>(in + 16, out.codes.data());
  }

  static void pack(const Block& in, Byte* out) {
    put_half(in.scale, out);
    put_half(in.offset ^ 0x8000U, out + 2);
    for (std::size_t j = 0; j < 4; ++j) {
      out[4 + j] = static_cast<Byte>(in.sub_scales[j] + in.sub_scales[4 + j] / 16 * 64);
      out[8 + j] = static_cast<Byte>(in.sub_offsets[j] + in.sub_offsets[4 + j] / 16 * 64);
      out[12 + j] = static_cast<Byte>(in.sub_scales[4 + j] % 16 + in.sub_offsets[4 + j] % 16 * 16);
      put_nibbles<32>(&in.codes[64 * j], out + kBytes - 128 + 32 * j);
    }
    if constexpr (kBits == 5) put_fields<1, 4>(in.codes.data(), out + 16);
  }
};

struct Q6KBlock {
  static constexpr Scheme kScheme = scheme_of(6, Levels::kCentred, false, 16);
  static constexpr std::size_t kBytes = 210;

  static void unpack(Bytes in, Block& out) {
    out.scale = half(in + 208);
    std::memcpy(out.sub_scales.data(), in + 192, 16);
    for (std::size_t j = 0; j < 2; ++j) nibbles<64>(in + 64 * j, &out.codes[128 * j]);
    add_fields<2, 4>(in + 128, out.codes.data());
  }

  static void pack(const Block& in, Byte* out) {
    put_half(in.scale, out + 208);
    std::memcpy(out + 192, in.sub_scales.data(), 16);
    for (std::size_t j = 0; j < 2; ++j) put_nibbles<64>(&in.codes[128 * j], out + 64 * j);
    put_fields<2, 4>(in.codes.data(), out + 128);
  }
};

struct Iq4XsBlock {
  static constexpr Scheme kScheme = scheme_of(4, Levels::kNonLinear, false, 32);
  static constexpr std::size_t kBytes = 136;

  static void unpack(Bytes in, Block& out) {
    out.scale = half(in);
    for (std::size_t j = 0; j < 8; ++j) {
      const int low = (in[4 + j / 2] >> (j % 2 * 4)) & 15;
      const int high = (half(in + 2) >> (2 * j)) & 3;
      out.sub_scales[j] = static_cast<std::int8_t>(low + 16 * high - 32);
    }
    for (std::size_t j = 0; j < 8; ++j) nibbles<16>(in + 8 + 16 * j, &out.codes[32 * j]);
  }
};

// Calls visit(in a Block, in the rows, bytes) for each field that the type has, at block `index`.
template <class Type, class Rows, class Visit>
void for_each_field(Block& block, Rows& rows, std::size_t index, Visit visit) {
  constexpr Scheme kScheme = Type::kScheme;
  constexpr std::size_t kWidth = byte_size(kScheme.scalar);
  visit(block.codes.data(), &rows.codes[index * kScheme.block], kScheme.block);
  visit(&block.scale, &rows.scales[index * kWidth], kWidth);
  if constexpr (kScheme.has_offset) visit(&block.offset, &rows.offsets[index * kWidth], kWidth);
  if constexpr (kScheme.sub_block != 0) {
    constexpr std::size_t kSubs = kScheme.block / kScheme.sub_block;
    visit(block.sub_scales.data(), &rows.sub_scales[index * kSubs], kSubs);
    if constexpr (kScheme.has_offset)
      visit(block.sub_offsets.data(), &rows.sub_offsets[index * kSubs], kSubs);
  }
}

template <class Type>
[[gnu::flatten]] void unpack_blocks(std::span<const Byte> blocks, CodedRows& out) {
  Block block{};
  for (std::size_t i = 0; i < blocks.size() / Type::kBytes; ++i) {
    Type::unpack(&blocks[i * Type::kBytes], block);
    for_each_field<Type>(block, out, i,
                         [](const void* from, void* to, std::size_t bytes) { std::memcpy(to, from, bytes); });
  }
}

template <class Type>
void pack_blocks(const CodedRows& rows, std::span<Byte> out) {
  Block block{};
  std::ranges::fill(out, 0);
  for (std::size_t i = 0; i < out.size() / Type::kBytes; ++i) {
    for_each_field<Type>(block, rows, i,
                         [](void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); });
    Type::pack(block, &out[i * Type::kBytes]);
  }
}

template <class Type>
Encoding block_encoding(const char* name) {
  Encoding encoding{name, Type::kScheme, Type::kBytes, unpack_blocks<Type>};
  if constexpr (requires { Type::pack; }) encoding.pack_blocks = pack_blocks<Type>;
  return encoding;
}

const std::map<std::uint32_t, Encoding>& encodings() {
  static const std::map<std::uint32_t, Encoding> by_type = {
      {0, plain_encoding(Scalar::kF32)},
      {1, plain_encoding(Scalar::kF16)},
      {2, block_encoding<SmallBlock<4, Levels::kCentred>>("Q4_0")},
      {3, block_encoding<SmallBlock<4, Levels::kUnsigned>>("Q4_1")},
      {6, block_encoding<SmallBlock<5, Levels::kCentred>>("Q5_0")},
      {7, block_encoding<SmallBlock<5, Levels::kUnsigned>>("Q5_1")},
      {8, block_encoding<Q8Block>("Q8_0")},
      {10, block_encoding<Q2KBlock>("Q2_K")},
      {11, block_encoding<Q3KBlock>("Q3_K")},
      {12, block_encoding<AffineKBlock<4>>("Q4_K")},
      {13, block_encoding<AffineKBlock<5>>("Q5_K")},
      {14, block_encoding<Q6KBlock>("Q6_K")},
      {20, block_encoding<SmallBlock<4, Levels::kNonLinear>>("IQ4_NL")},
      {23, block_encoding<Iq4XsBlock>("IQ4_XS")},
      {30, plain_encoding(Scalar::kBF16)},
      {39, block_encoding<Mxfp4Block>("MXFP4")},
  };
  return by_type;
}

}  // namespace

const Encoding* gguf_encoding(std::uint32_t type) {
  const auto found = encodings().find(type);
  return found == encodings().end() ? nullptr : &found->second;
}

std::optional<std::uint32_t> gguf_type(std::string_view name) {
  for (const auto& entry : encodings()) {
    if (entry.second.name == name) return entry.first;
  }
  return std::nullopt;
}

std::string gguf_type_name(std::uint32_t type) {
  static const std::map<std::uint32_t, const char*> unsupported = {
      {9, "Q8_1"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"},
      {19, "IQ1_S"}, {21, "IQ3_S"}, {22, "IQ2_S"},   {24, "I8"},     {25, "I16"},
      {26, "I32"},   {27, "I64"},   {28, "F64"},     {29, "IQ1_M"},  {34, "TQ1_0"},
      {35, "TQ2_0"}, {40, "NVFP4"}, {41, "Q1_0"},    {42, "Q2_0"}};
  if (const Encoding* encoding = gguf_encoding(type)) return encoding->name;
  const auto found = unsupported.find(type);
  return found == unsupported.end() ? "number " + std::to_string(type) : found->second;
}

std::string supported_gguf_types() {
  std::string names;
  for (const auto& entry : encodings()) names += (names.empty() ? "" : ", ") + entry.second.name;
  return names;
}

}  // namespace sluice
