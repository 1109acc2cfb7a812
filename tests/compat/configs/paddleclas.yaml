Global:
  checkpoints: null
  batch_size: &batch_size 8

DataLoader:
  Train:
    dataset: {name: People, image_root: ./people}
    sampler: {name: DistributedBatchSampler, batch_size: *batch_size, drop_last: True, shuffle: True}
    loader: &loader
      num_workers: 0
      use_shared_memory: True
  Plain:
    sampler: {name: BatchSampler, batch_size: *batch_size, drop_last: False, shuffle: True}
    loader: *loader
  Nameless:
    sampler: {batch_size: *batch_size, drop_last: False, shuffle: False}
    loader: {num_workers: null, use_shared_memory: False}
  PK:
    sampler:
      name: PKSampler
      batch_size: *batch_size
      sample_per_id: 2
      drop_last: False
      shuffle: True
      sample_method: "id_avg_prob"
      id_list: [0, 1, 10, 11]
      ratio: [2, 0]
    loader: *loader
  MultiScale:
    sampler:
      name: MultiScaleSampler
      scales: [64, 100, 128]
      first_bs: *batch_size
      divided_factor: 32
      is_training: True
    loader: *loader
  OneScale:
    sampler:
      name: MultiScaleSampler
      scales: [(100,50), (128,128)]
      first_bs: *batch_size
      is_training: False
  RandomIdentity:
    sampler:
      name: DistributedRandomIdentitySampler
      batch_size: *batch_size
      num_instances: 4
      max_iters: None
      drop_last: False
      shuffle: True
    loader: *loader
  Naive:
    sampler: {name: NaiveIdentityBatchSampler, batch_size: *batch_size, num_instances: 4, drop_last: True}
    loader: *loader
  Domain:
    sampler:
      name: DomainShuffleBatchSampler
      batch_size: *batch_size
      num_instances: 2
      camera_to_domain: True
      drop_last: True
    loader: *loader
  Repeated:
    sampler: {name: RASampler, batch_size: *batch_size, drop_last: False, shuffle: True}
    loader: *loader
  Mix:
    sampler:
      name: MixSampler
      batch_size: *batch_size
      iter_per_epoch: 10
      sample_configs:
        - {name: PKSampler, ratio: 0.5, sample_per_id: 2}
        - {name: DistributedBatchSampler, ratio: 0.5, shuffle: True, drop_last: True}
    loader: *loader
  Text:
    sampler:
      name: MultiScaleSampler
      scales: [[320, 32], [325, 50], [320, 64]]
      first_bs: *batch_size
      fix_bs: false
      divided_factor: [8, 16]
      is_training: True
    loader: {shuffle: true, batch_size_per_card: *batch_size, drop_last: true, num_workers: 0}
