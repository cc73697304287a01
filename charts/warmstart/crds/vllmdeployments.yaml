apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: vllmdeployments.warmstart.dev
spec:
  group: warmstart.dev
  scope: Namespaced
  names:
    kind: VllmDeployment
    plural: vllmdeployments
    singular: vllmdeployment
    shortNames: [vd]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.replicas
          labelSelectorPath: .status.selector
      additionalPrinterColumns:
        - {name: Model, type: string, jsonPath: .spec.model}
        - {name: Ready, type: integer, jsonPath: .status.readyReplicas}
        - {name: Desired, type: integer, jsonPath: .spec.replicas}
        - {name: Prewarm, type: string, jsonPath: '.status.conditions[?(@.type=="Prewarmed")].reason'}
        - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Endpoint, type: string, jsonPath: .status.endpoint, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: A vLLM server whose model is compiled once, by a Job, before its pods start.
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              description: The model to serve, and how.
              required: [model]
              # No CEL rules: with any, the API server adds a second line to a missing model's error.
              properties:
                model:
                  type: string
                  description: A Hugging Face id, or a path in the pod.
                  maxLength: 1024
                  pattern: '^[^-\s]'
                revision:
                  type: string
                  description: The model's branch, tag or commit on the hub.
                  minLength: 1
                  maxLength: 256
                image:
                  type: string
                  description: A stock vLLM image. The default is the chart's vllmImage.
                  pattern: '^\S+$'
                replicas:
                  type: integer
                  format: int32
                  description: The number of serving pods.
                  minimum: 0
                  default: 1
                gpus:
                  type: integer
                  format: int32
                  description: >-
                    GPUs for each pod; 0 for an image with the CPU back end. Above 1 it is also the
                    tensor-parallel size, unless args say how to split the model.
                  minimum: 0
                  default: 1
                args:
                  type: array
                  description: >-
                    More arguments of `vllm serve`, one word each. No shell reads them; $(NAME)
                    expands as in any container. The port is always 8000.
                  maxItems: 256
                  items:
                    type: string
                    maxLength: 16384
                compilationConfig:
                  type: object
                  description: vLLM's compilation config. Do not give it in args as well.
                  x-kubernetes-preserve-unknown-fields: true
                template:
                  type: object
                  description: A pod template, merged over the operator's. The container is named vllm.
                  x-kubernetes-preserve-unknown-fields: true
                strategy:
                  type: object
                  description: >-
                    The Deployment's strategy. By default one pod at a time is replaced: in place
                    with several replicas, and beside the old pod with one.
                  properties:
                    type:
                      type: string
                      description: How old pods are replaced.
                      enum: [RollingUpdate, Recreate]
                    rollingUpdate:
                      type: object
                      description: The limits of a rolling update.
                      properties:
                        maxSurge:
                          description: How many pods may run above replicas.
                          x-kubernetes-int-or-string: true
                        maxUnavailable:
                          description: How many pods may be unavailable.
                          x-kubernetes-int-or-string: true
                prewarm:
                  type: object
                  description: The Jobs that compile the model before a rollout.
                  default: {}
                  properties:
                    policy:
                      type: string
                      description: With Never there is no Job; the first pod compiles and publishes.
                      enum: [BeforeRollout, Never]
                      default: BeforeRollout
                    timeoutSeconds:
                      type: integer
                      format: int32
                      description: How long a Job may run. Past it, the rollout is held.
                      minimum: 1
                      default: 3600
                    schedulingTimeoutSeconds:
                      type: integer
                      format: int32
                      description: How long a Job may wait for a node. Past it, the rollout goes on cold.
                      minimum: 1
                      default: 600
                    pools:
                      type: array
                      description: >-
                        One Job for each kind of node. The default is one, placed as the serving
                        pods are.
                      maxItems: 32
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [name]
                      items:
                        type: object
                        required: [name]
                        properties:
                          name:
                            type: string
                            description: The pool's name in the status and in its Job's name.
                            maxLength: 63
                            pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
                          nodeSelector:
                            type: object
                            description: Merged over the pod's node selector.
                            additionalProperties: {type: string}
                          tolerations:
                            type: array
                            description: Added to the pod's tolerations.
                            items:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                cache:
                  type: object
                  description: How serving pods use the cache.
                  default: {}
                  properties:
                    mode:
                      type: string
                      description: >-
                        ReadWrite pods publish what they had to compile, and ReadOnly pods do not.
                        With Disabled, nothing is prewarmed or restored.
                      enum: [ReadWrite, ReadOnly, Disabled]
                      default: ReadWrite
            status:
              type: object
              description: What the operator last saw.
              properties:
                observedGeneration:
                  type: integer
                  format: int64
                  description: The generation that this status describes.
                replicas:
                  type: integer
                  description: The number of serving pods, old and new.
                readyReplicas:
                  type: integer
                  description: How many of them are ready.
                selector:
                  type: string
                  description: The serving pods' label selector.
                endpoint:
                  type: string
                  description: The server's URL inside the cluster.
                images:
                  type: object
                  description: The images in use, kept until the spec changes.
                  properties:
                    vllm: {type: string, description: The image that runs vLLM.}
                    agent: {type: string, description: The image that brings the agent.}
                    specHash: {type: string, description: The spec for which they were chosen.}
                pools:
                  type: array
                  description: Each pool's prewarm, for the current spec.
                  items:
                    type: object
                    properties:
                      name: {type: string, description: The pool's name.}
                      job: {type: string, description: The name of its Job.}
                      state: {type: string, description: 'Running, Blocked, Warm, Cold or Failed.'}
                      reason: {type: string, description: A fixed word for the cause.}
                      message: {type: string, description: The cause and what to do.}
                conditions:
                  type: array
                  description: Prewarmed, Progressing and Ready.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string, description: Which condition this is.}
                      status: {type: string, description: True or False.}
                      reason: {type: string, description: A fixed word for the cause.}
                      message: {type: string, description: The cause and what to do.}
                      observedGeneration: {type: integer, format: int64, description: The generation that it describes.}
                      lastTransitionTime: {type: string, format: date-time, description: When its status last changed.}
