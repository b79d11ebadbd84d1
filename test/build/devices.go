package build

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DeviceClass has DRA serve an extended resource from the devices of one driver.
func DeviceClass(driver, extendedResource string) *resourcev1.DeviceClass {
	return &resourcev1.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: driver},
		Spec: resourcev1.DeviceClassSpec{
			ExtendedResourceName: &extendedResource,
			Selectors:            []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: `device.driver == "` + driver + `"`}}},
		},
	}
}

// Devices publishes so many of a driver's devices on a node.
func Devices(driver, node string, count int) *resourcev1.ResourceSlice {
	slice := &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: node + "-" + driver},
		Spec:       resourcev1.ResourceSliceSpec{Driver: driver, NodeName: &node, Pool: resourcev1.ResourcePool{Name: node, ResourceSliceCount: 1}},
	}
	for i := range count {
		slice.Spec.Devices = append(slice.Spec.Devices, resourcev1.Device{Name: "device-" + strconv.Itoa(i)})
	}
	return slice
}

// Extended asks for one of an extended resource.
func (b PodBuilder) Extended(name corev1.ResourceName) PodBuilder {
	resources := &b.Spec.Containers[0].Resources
	resources.Requests[name] = resource.MustParse("1")
	resources.Limits = corev1.ResourceList{name: resources.Requests[name]}
	return b
}

// DeviceClaim asks for one of a driver's devices.
func DeviceClaim(name, driver string) *resourcev1.ResourceClaim {
	return &resourcev1.ResourceClaim{ObjectMeta: meta(name), Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{{
		Name: "device", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: driver, AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: 1},
	}}}}}
}

// Device uses a ResourceClaim.
func (b PodBuilder) Device(claim string) PodBuilder {
	b.Spec.ResourceClaims = append(b.Spec.ResourceClaims, corev1.PodResourceClaim{Name: "device", ResourceClaimName: &claim})
	return b
}
