defaults: [all, naive]
