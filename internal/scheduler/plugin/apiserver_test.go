package plugin

import (
	"encoding/json"
	"errors"
	"path"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/observer"
)

// apiServer is a fake clientset that takes a scheduler's writes, and shows the observer every change in order.
type apiServer struct {
	*fake.Clientset
	observer *observer.Observer

	mu       sync.Mutex
	revision int
}

func newAPIServer() *apiServer {
	s := &apiServer{Clientset: fake.NewSimpleClientset(), observer: observer.New()}
	s.PrependReactor("*", "pods", s.writePod)
	s.PrependReactor("*", "resourceclaims", s.writeClaim)
	return s
}

func (s *apiServer) writePod(action clienttesting.Action) (handled bool, written runtime.Object, err error) {
	named := func(name string) *corev1.Pod { return build.Pod(action.GetNamespace() + "/" + name).Pod }
	switch action := action.(type) {
	case clienttesting.CreateActionImpl:
		binding := action.Object.(*corev1.Binding)
		written, err = change(s, named(binding.Name), func(pod *corev1.Pod) error {
			if pod.Spec.NodeName != "" || pod.UID != binding.UID {
				return apierrors.NewConflict(action.Resource.GroupResource(), pod.Name, errors.New("bound already"))
			}
			pod.Spec.NodeName, pod.Status = binding.Target.Name, corev1.PodStatus{ExtendedResourceClaimStatus: pod.Status.ExtendedResourceClaimStatus}
			return nil
		})
	case clienttesting.PatchActionImpl:
		written, err = change(s, named(action.Name), func(pod *corev1.Pod) error {
			old, encodeErr := json.Marshal(pod)
			patched, patchErr := strategicpatch.StrategicMergePatch(old, action.Patch, pod)
			*pod = corev1.Pod{}
			return errors.Join(encodeErr, patchErr, json.Unmarshal(patched, pod))
		})
	case clienttesting.DeleteActionImpl:
		err = s.remove(named(action.Name))
	default:
		return false, nil, nil
	}
	return true, written, err
}

// writeClaim gives a claim the name and the versions that the scheduler's cache of them goes by.
func (s *apiServer) writeClaim(action clienttesting.Action) (handled bool, written runtime.Object, err error) {
	switch action := action.(type) {
	case clienttesting.CreateActionImpl:
		claim := action.Object.(*resourcev1.ResourceClaim).DeepCopy()
		claim.Name = claim.GenerateName + string(uuid.NewUUID())
		if err = s.create(claim); err == nil {
			written, err = get(s, claim)
		}
	case clienttesting.UpdateActionImpl:
		claim := action.Object.(*resourcev1.ResourceClaim)
		written, err = change(s, claim, func(stored *resourcev1.ResourceClaim) error { claim.DeepCopyInto(stored); return nil })
	default:
		return false, nil, nil
	}
	return true, written, err
}

func locate(object runtime.Object) (schema.GroupVersionResource, metav1.Object) {
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	utilruntime.Must(err)
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
	return resource, object.(metav1.Object)
}

// create stores a copy, which also unwraps a builder.
func (s *apiServer) create(object runtime.Object) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	object = object.DeepCopyObject()
	resource, m := locate(object)
	if m.GetUID() == "" {
		m.SetUID(uuid.NewUUID())
	}
	m.SetCreationTimestamp(metav1.Now())
	s.publish(object)
	return s.Tracker().Create(resource, object, m.GetNamespace())
}

func (s *apiServer) publish(object runtime.Object) {
	resource, m := locate(object)
	s.revision++
	m.SetResourceVersion(strconv.Itoa(s.revision))
	s.observer.See(resource.Resource, path.Join(m.GetNamespace(), m.GetName()), object.DeepCopyObject())
}

func get[T runtime.Object](s *apiServer, named T) (stored T, err error) {
	resource, m := locate(named)
	object, err := s.Tracker().Get(resource, m.GetNamespace(), m.GetName())
	stored, _ = object.(T)
	return stored, err
}

func change[T runtime.Object](s *apiServer, named T, edit func(T) error) (T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	object, err := get(s, named)
	if err == nil {
		err = edit(object)
	}
	if err != nil {
		return object, err
	}
	resource, m := locate(object)
	s.publish(object)
	return object, s.Tracker().Update(resource, object, m.GetNamespace())
}

func (s *apiServer) remove(named runtime.Object) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	resource, m := locate(named)
	s.observer.See(resource.Resource, path.Join(m.GetNamespace(), m.GetName()), nil)
	return s.Tracker().Delete(resource, m.GetNamespace(), m.GetName())
}

func (s *apiServer) pods() []corev1.Pod {
	list, err := s.Tracker().List(corev1.SchemeGroupVersion.WithResource("pods"), corev1.SchemeGroupVersion.WithKind("Pod"), metav1.NamespaceDefault)
	utilruntime.Must(err)
	return list.(*corev1.PodList).Items
}
