# A narrow ResNet that trains from scratch on two CPU cores.
model:
  encoder: small
  aspp_rates: [1, 2, 4]
  weight_decay: 1e-4
crf:
  refine: fused
  theta_alpha: 20
  theta_beta: 25
data:
  crop_height: 96
  crop_width: 96
  scale_range: [0.9, 1.2]
optimizer:
  name: adam
stages:
  deeplab:
    model: {train_batch_norm: true}
    train: {steps: 1200, batch_per_tower: 8}
    optimizer:
      learning_rate: 3e-3
      schedule: {warmup_steps: 30}
    validation: {every: 400}
  crf-finetune:
    crf: {rate_multiplier: 300}
    train: {steps: 150, batch_per_tower: 4}
    optimizer: {learning_rate: 1e-4}
