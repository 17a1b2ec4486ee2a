#pragma once

#include <cstddef>
#include <map>

namespace sluice::emulator {

// Ends the program, as the fault that a real card would hide or report much later.
[[noreturn]] void crash(const char* fault);

// The card's memory. Touching it is a segmentation fault unless it is open.
class Memory {
 public:
  class Opened {
   public:
    explicit Opened(Memory& memory) : memory_(memory) {
      if (memory_.openings_++ == 0) memory_.protect(true);
    }
    ~Opened() {
      if (--memory_.openings_ == 0) memory_.protect(false);
    }

   private:
    Memory& memory_;
  };

  static Memory& instance();

  // The next two need it open. Each block is followed by a guard, which must still be whole at its end.
  void* allocate(std::size_t bytes);
  void free(void* block);

  std::size_t used() const { return used_; }
  bool contains(const void* address) const { return base_ <= address && address < base_ + kCapacity; }
  bool is_in_one_block(const void* first, std::size_t bytes) const;

  // Pinned main memory is the only other that kernels may use.
  void pin(const void* first, std::size_t bytes) { pinned_[static_cast<const char*>(first)] = bytes; }
  void unpin(const void* first);
  bool is_pinned(const void* first, std::size_t bytes) const;

 private:
  static constexpr std::size_t kCapacity = std::size_t{32} << 30;

  Memory();
  void protect(bool is_open);

  char* base_;
  std::map<const char*, std::size_t> blocks_;
  std::map<const char*, std::size_t> pinned_;
  std::size_t used_ = 0;
  int openings_ = 0;
};

}  // namespace sluice::emulator
