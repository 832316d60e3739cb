"""Make any backend's plan one that Nova's NUMA and PCI claims accept."""
