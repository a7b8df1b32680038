# A platform learns a fee that holds up when each seller may give up ε of its profit to hurt it.
method: ermas
env:
  factory: marketplace:Marketplace
  kwargs: {sellers: 3, cost: 1.0}
  planner: platform
ermas:
  epsilon: 0.2
