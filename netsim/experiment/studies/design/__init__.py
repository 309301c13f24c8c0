"""A search of the networks that could be built for some workloads, which recommends one."""
