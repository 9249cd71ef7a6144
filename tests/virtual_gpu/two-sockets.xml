<!-- Two sockets, each with two PCIe switches of two GPUs. driver/machine.h gives the bus ids. -->
<system version="1">
  <cpu numaid="0" arch="x86_64" vendor="GenuineIntel">
    <pci busid="0000:a0:00.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="0000:12:00.0" class="0x030200" vendor="0x10de" link_speed="16 GT/s" link_width="16"/>
      <pci busid="0000:14:00.0" class="0x030200" vendor="0x10de" link_speed="16 GT/s" link_width="16"/>
    </pci>
    <pci busid="0000:a1:00.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="0000:16:00.0" class="0x030200" vendor="0x10de" link_speed="16 GT/s" link_width="16"/>
      <pci busid="0000:18:00.0" class="0x030200" vendor="0x10de" link_speed="16 GT/s" link_width="16"/>
    </pci>
  </cpu>
  <cpu numaid="1" arch="x86_64" vendor="GenuineIntel">
    <pci busid="0000:a2:00.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="0000:1a:00.0" class="0x030200" vendor="0x10de" link_speed="16 GT/s" link_width="16"/>
      <pci busid="0000:1c:00.0" class="0x030200" vendor="0x10de" link_speed="16 GT/s" link_width="16"/>
    </pci>
    <pci busid="0000:a3:00.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="0000:1e:00.0" class="0x030200" vendor="0x10de" link_speed="16 GT/s" link_width="16"/>
      <pci busid="0000:20:00.0" class="0x030200" vendor="0x10de" link_speed="16 GT/s" link_width="16"/>
    </pci>
  </cpu>
</system>
