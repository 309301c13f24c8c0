# List prices of 2025 in US dollars, and power in watts
# NICs, switch ports and transceivers: Table 4 of Liao et al., "MixNet" (SIGCOMM 2025), where the 800Gb/s NIC is their
# estimate. A port's price includes its share of the switch. Copper, fibre and all watts are estimates.
# To use your own, copy this file and name the copy in `topology.prices`.
date: 2025
switch_usd: 0
switch_w: 0
fibre_usd_per_m: 2
# Switches have been sold with these numbers of ports. The largest are reached by splitting faster ports.
switch_sizes: [8, 12, 16, 24, 32, 36, 40, 48, 64, 128, 144, 256, 512]
speeds:
  - {bandwidth: 100Gb/s, nic_usd: 659, switch_port_usd: 187, transceiver_usd: 99, copper_cable_usd: 50,
     copper_reach_m: 5, nic_w: 15, switch_port_w: 5, transceiver_w: 2.5}
  - {bandwidth: 200Gb/s, nic_usd: 1079, switch_port_usd: 374, transceiver_usd: 239, copper_cable_usd: 100,
     copper_reach_m: 3, nic_w: 20, switch_port_w: 7, transceiver_w: 5}
  - {bandwidth: 400Gb/s, nic_usd: 1499, switch_port_usd: 1090, transceiver_usd: 659, copper_cable_usd: 200,
     copper_reach_m: 3, nic_w: 25, switch_port_w: 12, transceiver_w: 9}
  - {bandwidth: 800Gb/s, nic_usd: 2248, switch_port_usd: 1400, transceiver_usd: 1399, copper_cable_usd: 350,
     copper_reach_m: 2, nic_w: 40, switch_port_w: 20, transceiver_w: 15}
# An estimate, not a quotation: Ethernet switches are reported at between half and all of InfiniBand's price for a port.
technologies:
  roce: {switch: 0.75}
  ultra_ethernet: {switch: 0.75}
# A GPU with its share of a server. The watts are the most that NVIDIA states for a DGX (6.5, 10.2 and 14.3 kW), and
# about 120 kW for an NVL72 rack. NVIDIA publishes no prices, so all these are estimates. `other` prices any other GPU.
gpus:
  a100: {usd: 18000, w: 813}
  h100: {usd: 34000, w: 1275}
  h200: {usd: 38000, w: 1275}
  b200: {usd: 52000, w: 1788}
  gb200: {usd: 45000, w: 1667}
  rtx-4090: {usd: 3500, w: 600}
  other: {usd: 34000, w: 1275}
energy_usd_per_kwh: 0.12 # with cooling
years: 4
estimates: [GPUs and servers, energy, copper and fibre, Ethernet's switches]
