"""The commands, in folders by what an administrator is doing. The modules beside those folders serve all of them."""
