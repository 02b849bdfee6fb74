"""The training engine. It knows a recipe only through `vocable.engine.stage`."""
