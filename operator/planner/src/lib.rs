//! Pure functions of the cluster's state: placement, rebalancing, health and the next step of a roll.
