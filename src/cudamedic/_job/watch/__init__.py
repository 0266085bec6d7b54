"""The probe for real GPUs. It hooks only the risky kernels, the optimizer's step and the failure itself."""
