# All that are built in.
defaults: [all_and_naive, gnet]
