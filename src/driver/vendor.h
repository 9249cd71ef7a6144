// Whose GPUs this program or library drives.
#pragma once

namespace tutti::driver {

enum class Vendor { Nvidia, Amd };

// NVIDIA, unless choose_vendor has said otherwise. That must come before any use of a GPU.
Vendor vendor() noexcept;
void choose_vendor(Vendor chosen) noexcept;

// AMD on a machine that has GPUs which Tutti has kernels for, and no driver of NVIDIA's.
Vendor vendor_of_machine();
bool has_nvidia_driver() noexcept;

// The names and habits of a vendor's runtime.
struct VendorFacts {
  const char* runtime;
  const char* library;  // Tutti's, for these GPUs.
  const char* visibility_variable;
  const char* queues_variable;  // How many hardware queues a process's streams share.
  int default_queues;
};
const VendorFacts& vendor_facts() noexcept;

}  // namespace tutti::driver
