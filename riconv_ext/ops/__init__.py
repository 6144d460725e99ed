"""The ops: each file checks its arguments, registers its kernels and defines their gradients."""
