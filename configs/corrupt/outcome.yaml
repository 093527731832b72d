label_shift: 0.4
