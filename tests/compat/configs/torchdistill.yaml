datasets:
  &train_id pairs/train: &train_set !import_call
    _name: &name 'pairs'
    key: 'no_such_package.Pairs'
    init:
      kwargs:
        root: !join ['./data/', *name]
        transform: !import_call {key: 'no_such_package.Flip', init: }
models:
  weights: !getattr [!import_get {key: 'no_such_package.Weights'}, 'V1']

loaders:
  random:
    dataset_id: *train_id
    sampler: &random
      class_or_func: !import_get
        key: 'torch.utils.data.RandomSampler'
      kwargs:
    kwargs: {batch_size: 4, num_workers: 0, drop_last: False, pin_memory: False}
    cache_output:
  sequential:
    dataset_id: !join [*name, '/train']
    sampler:
      class_or_func: !import_get {key: 'SequentialSampler', package: 'torch.utils.data'}
    kwargs: {batch_size: 6, drop_last: True}
  nulls:
    dataset_id:
    dataset_wrapper: {key: , args: , kwargs: }
    requires_supp:
    sampler:
    batch_sampler:
    collate_fn:
    kwargs:
  supplied:
    requires_supp: True
    kwargs: {batch_size: 4}
  cached:
    cache_output: !pathjoin ['cache', *name]
    kwargs: {batch_size: 4}
  wrapped:
    dataset_wrapper: {key: 'Scaled', args: [10], kwargs: {offset: 1}}
    requires_supp: True
    cache_output: 'unused'
    kwargs: {batch_size: 4}
  grouped:
    sampler: *random
    batch_sampler:
      key: 'GroupedBatchSampler'
      kwargs:
        batch_size: 4
        group_ids: !import_call
          key: 'custom.sampler.create_aspect_ratio_groups'
          init:
            kwargs: {dataset: *train_set, aspect_ratio_group_factor: 3}
    kwargs: {num_workers: 0}
  own:
    sampler:
      class_or_func: !import_get {key: 'mine.Backwards'}
      kwargs: {step: 2}
    batch_sampler: {key: 'growing', kwargs: {first: 1}}
    collate_fn: 'count'
  flat:
    dataset_id: *train_id
    random_sample: True
    batch_size: 4
    num_workers: 0
    drop_last: False
    cache_output:
  flat_wrapped:
    random_sample: False
    batch_size: 4
    dataset_wrapper: {name: 'Scaled', params: {factor: 10, offset: 1}}
  flat_grouped:
    random_sample: True
    num_workers: 0
    batch_sampler:
      type: 'GroupedBatchSampler'
      params: {aspect_ratio_group_factor: 3, batch_size: 4}
  detection:
    batch_sampler: {key: 'BatchSampler', kwargs: {batch_size: 2, drop_last: False}}
    collate_fn: 'coco_collate_fn'
