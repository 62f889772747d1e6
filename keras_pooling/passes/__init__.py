"""The arithmetic, once for every rank. A pass follows its plan and decides nothing."""
