# ermas design --run-dir runs/menu --config examples/menu/config.yaml --epsilon 0.01,0.03
env:
  factory: menu:menu
  kwargs: {goods: 2, items: 12}
